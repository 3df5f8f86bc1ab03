"""Arithmetic on 3D vectors whose components are lanes or numbers."""

from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import Lanes

Vector = tuple[Lanes, Lanes, Lanes]


@inlined
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def scaled(k: Lanes, a: Vector) -> Vector:
    return k * a[0], k * a[1], k * a[2]


@inlined
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def add_scaled(a: Vector, k: Lanes, b: Vector) -> Vector:
    """a + k * b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inlined
def combine(k: Vector, a: Vector, b: Vector, c: Vector) -> Vector:
    """k[0] * a + k[1] * b + k[2] * c."""
    return add_scaled(add_scaled(scaled(k[0], a), k[1], b), k[2], c)
