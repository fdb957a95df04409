"""One module for each verb, whose `run` takes the parsed command line. Only these know the whole way."""
