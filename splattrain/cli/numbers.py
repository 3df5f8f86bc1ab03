"""Flags whose value is several numbers."""

from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt


def read_numbers(flag: str, given: str, text: str, count: int, remedy: str) -> list[float]:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise SplatTrainError(f"Cannot read {flag} {excerpt(given)}. Give {remedy}.")
    return numbers


def read_vector(flag: str, text: str) -> list[float]:
    return read_numbers(flag, text, text, 3, "three numbers, as in 0,90,0")


def read_ends(text: str) -> list[float]:
    return read_numbers("--between", text, text, 6, "two points as six numbers, as in 0,0,0,1.5,0,0")
