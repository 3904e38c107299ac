"""A fast form of the MLPs and of Adam, for games that declare a Layout. The mathematics is kept."""
