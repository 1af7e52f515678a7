"""Self-organizing maps, trained in batch.

Data is a DataFrame, an array `[samples, dimension]` of numbers or booleans, or packed bits if `length` gives their
number. NaN is a missing value. Memory never grows with samples × units.
"""

from evojax_es.som.maps import LATTICES, Map, TableMap, load
from evojax_es.som.measures import bmu, quantization_error, topographic_error, u_matrix
from evojax_es.som.training import train

__all__ = ["LATTICES", "Map", "TableMap", "bmu", "load", "quantization_error", "topographic_error", "train", "u_matrix"]
