"""What a field declares about its values."""

from dataclasses import dataclass

UTTERANCE, TOKEN, FRAME, SAMPLE = "utterance", "token", "frame", "sample"

_COMMON_AXES = {
    **dict.fromkeys(["tokens", "tones", "durations", "align_start", "align_end"], TOKEN),
    **dict.fromkeys(["mel", "linear"], FRAME),
    "audio": SAMPLE,
    "speaker_embedding": UTTERANCE,
}


@dataclass(frozen=True)
class Field:
    """One field of a corpus.

    Arrays on one `axis` are equally long within an utterance. The "utterance" axis holds one value for each
    utterance: a number, a string or a vector of fixed size. `pad` fills a batch past an array's end, and
    `normalized` says that the frontend's statistics have been applied already.
    """

    axis: str = UTTERANCE
    pad: float = 0
    normalized: bool = False


def array_field(name: str) -> Field:
    """The declaration of a common array field. Any other has an axis of its own."""
    return Field(_COMMON_AXES.get(name, name))


def rate_field(name: str) -> str:
    """The field that holds the sample rate of the samples in `name`."""
    return "rate" if name in ("audio", "input1") else f"{name}_rate"
