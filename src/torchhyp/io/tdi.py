"""The definition of LISA's channels A, E and T, shared by the readers and the simulators."""

import numpy as np

AET_FROM_XYZ = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])
