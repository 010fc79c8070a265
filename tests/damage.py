"""Inputs that are nearly right, which get further into a parser than random ones."""

from hypothesis import strategies as st

_PIECES = st.sampled_from([*' \t\r\n,;=:."\\/%&+-_(){}[]*09aZ\0\xe9\u0661\udce9', "", "9" * 30, "v1", "null"])


@st.composite
def damaged(draw, original):
    """The text or bytes, with up to three stretches replaced, by odd characters or by another part of itself."""
    for _ in range(draw(st.integers(1, 3))):
        start, other = draw(st.integers(0, len(original))), draw(st.integers(0, len(original)))
        piece = draw(
            _PIECES | st.characters() if isinstance(original, str) else _PIECES.map(_raw) | st.binary(max_size=2)
        )
        piece = draw(st.sampled_from([piece, piece, original[other : other + 12]]))
        original = original[:start] + piece + original[start + draw(st.sampled_from([0, 1, 1, 4, 40])) :]
    return original


def _raw(text):
    return text.encode("utf-8", "surrogateescape")
