"""autotvm's templates, on the trials and the search of `tecc.tune`."""
