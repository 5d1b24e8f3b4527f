"""The speaker keys that several recipes share."""

import numpy as np

from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch
from melfeed.recipes.rows import Rows


def speaker_fields(table: Table, multi_speaker: bool | None, *, embedding: bool) -> tuple[str, ...]:
    """The field that identifies speakers in a batch, if any. An embedding wins where the model takes one."""
    if not (table.multi_speaker if multi_speaker is None else multi_speaker):
        return ()
    if embedding and "speaker_embedding" in table.columns:
        return ("speaker_embedding",)
    return ("speaker",) if multi_speaker or "speaker" in table.columns else ()


def speaker_keys(rows: Rows, multi_speaker: bool | None, *, embedding: bool) -> Batch:
    """`spk_emb`, else `spk_id`, else nothing."""
    match speaker_fields(rows.table, multi_speaker, embedding=embedding):
        case ("speaker",):
            return {"spk_id": rows.table.speaker_ids(rows.rows)}
        case ("speaker_embedding",):
            sizes = rows.lengths("speaker_embedding")
            if len(set(sizes.tolist())) > 1:
                usual = np.full_like(sizes, np.bincount(sizes).argmax())
                rows.require_equal("speaker_embedding", sizes, "batch mates'", usual)
            return {"spk_emb": rows.pad("speaker_embedding", np.float32).reshape(len(rows), -1)}
    return {}
