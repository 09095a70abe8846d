"""Each benchmark is a function from a Session to the tables that it measured."""
