"""The fitted models that implement `Learner`, and the functions that fit them."""
