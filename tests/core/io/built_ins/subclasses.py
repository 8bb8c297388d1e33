"""Subclasses as a user writes them. A checkpoint stores their inherited fields under the subclass's name."""

import numpy as np

from neurosim import cells, columns, layers, reservoirs, spins


class UserLayer(layers.Layer, compiled=False):
    def value(self, u):
        return np.sin(u)

    def gradient(self, u, grad_x):
        return grad_x * np.cos(u)


class UserLoss(layers.Loss, compiled=False):
    def value(self, u, target):
        return np.sum((u - target) ** 4)

    def gradient(self, u, target):
        return 4 * (u - target) ** 3


class UserOptimiser(layers.Optimiser, compiled=False):
    def update(self, parameter, gradient, which, scale):
        parameter -= self.current_learning_rate * scale * gradient


class UserSynapses(cells.STDPSynapses):
    pass


class UserPooler(columns.SpatialPooler):
    pass


class UserReservoir(reservoirs.Reservoir):
    pass


class UserHopfield(spins.Hopfield):
    pass


USER_CLASSES = [UserLayer, UserLoss, UserOptimiser, UserSynapses, UserPooler, UserReservoir, UserHopfield]
