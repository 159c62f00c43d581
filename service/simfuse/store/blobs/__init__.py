"""The blob store, which holds the files of results in a local directory or an S3 bucket."""
