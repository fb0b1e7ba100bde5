"""One module per factor that draws its part of a scene."""
