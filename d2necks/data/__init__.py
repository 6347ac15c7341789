"""Reading labelled folders into one in-memory data set, and feeding it to a model."""
