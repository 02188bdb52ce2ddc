"""The diversified dynamical Gaussian process latent variable model of Xiong, Liu and Tao (AAAI 2016)."""

from vinpaint.methods.d2gplvm.method import D2gplvm
from vinpaint.methods.d2gplvm.model import Settings

__all__ = ["D2gplvm", "Settings"]
