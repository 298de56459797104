"""How an image file becomes pixels. srda_producers.pictures has the calls that most code needs."""
