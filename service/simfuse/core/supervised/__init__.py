"""Training, cross-validation and inference of classifiers on a table or a fusion."""
