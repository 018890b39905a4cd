"""The pages of the review, as one file or for the live server."""
