"""Views of a recorded field as matplotlib figures: lines, a heat map, a raster, images, and an animation of any.

Each takes a variable of a trace, such as ``trace["a.x"]``, or an array with a row per tick.
"""

from neurosim.plot.animation import animate
from neurosim.plot.views import heatmap, image, line, raster, show

__all__ = ["animate", "heatmap", "image", "line", "raster", "show"]
