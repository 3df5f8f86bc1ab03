"""How formats record that a splat is antialiased. These are the marks that PlayCanvas's engine looks for."""

from collections.abc import Iterable

ANTIALIASED_COMMENT = "SplatRenderMode: mip"  # of a PLY header
SOG_ANTIALIASED = "antialiased"  # the "model" of meta.json

_COMMENTS = {  # in lower case and without spaces: Brush's, and Postshot's in two spellings
    "splatrendermode:mip": True,
    "splatrendermode:default": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
    "antialiased1": True,
    "antialiased0": False,
}


def comments_say_antialiased(comments: Iterable[str]) -> bool | None:
    """The last comment on the matter decides. None if there is none."""
    antialiased = None
    for comment in comments:
        antialiased = _COMMENTS.get("".join(comment.lower().split()), antialiased)
    return antialiased
