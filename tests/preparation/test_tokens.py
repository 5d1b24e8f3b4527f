import io
import json

import pytest
from samples import write_recordings, write_textgrid

import melfeed as mf

TEXTS = ["həlˈoʊ wˈɜːld", "你好，世界", "e\u0301 and \u00e9"]  # noqa: RUF001


def tokenized(folder, texts=TEXTS, **options):
    corpus = mf.from_items({"id": f"t{k}", "text": text} for k, text in enumerate(texts))
    store = mf.prepare(corpus, folder / "store", **{"output": io.StringIO()} | options)
    store.frontend.save(folder / "frontend.json")
    return [item["tokens"].tolist() for item in store], mf.Frontend.load(folder / "frontend.json")


def test_characters_pass_unharmed_and_encode_the_same_later(tmp_path):
    ids, frontend = tokenized(tmp_path)
    assert ["".join(frontend.decode(row)) for row in ids] == TEXTS
    assert [frontend.encode(text).tolist() for text in TEXTS] == ids


def test_the_english_front_end(tmp_path, golden):
    symbols, output = json.loads((golden / "deepvoice3_text/corpus/symbols.json").read_text()), io.StringIO()
    (ids,), frontend = tokenized(tmp_path, ["Dr. No has 2%"], tokenizer="english", output=output)
    assert "".join(symbols[index] for index in ids) == "doctor no has two.~"
    assert frontend.encode("Dr. No has 2%").tolist() == ids
    assert "1 with '%', which has no id: t0" in output.getvalue()


@pytest.mark.parametrize(
    "vocab",
    [
        ["_", " ", "b", "x", "a"],
        {"a": 4, "b": 2, " ": 1},
        ("vocab.txt", "_\r\n \r\nb\r\nx\r\na\r\n"),
        ("vocab.txt", "a 4\nb\t2\n  1\n"),
        ("vocab.json", '{"a": 4, "b": 2, " ": 1}'),
    ],
)
def test_a_given_vocabulary_sets_the_ids(tmp_path, vocab):
    if isinstance(vocab, tuple):
        (tmp_path / vocab[0]).write_bytes(vocab[1].encode())
        vocab = tmp_path / vocab[0]
    assert tokenized(tmp_path, ["ab a"], vocab=vocab)[0] == [[4, 2, 1, 4]]


@pytest.mark.parametrize(("unknown", "ids"), [("?", [2, 1, 1]), ({"x": "a", "y": ""}, [2, 2])])
def test_an_unknown_symbol_is_an_error_unless_it_is_mapped(tmp_path, unknown, ids):
    with pytest.raises(mf.MelfeedError, match=r"lacks 'x' \(in t1\), 'y' \(in t1\)"):
        tokenized(tmp_path, ["a", "axy"], vocab=list("_?a"))
    found, frontend = tokenized(tmp_path, ["a", "axy"], vocab=list("_?a"), unknown=unknown)
    assert found[1] == frontend.encode("axy").tolist() == ids


@pytest.mark.parametrize(
    ("tokenizer", "ids"), [(str.split, [2, 1]), ("phones", [2, 1]), (lambda text: [len(text), 0], [5, 0])]
)
def test_other_tokenizers(tmp_path, tokenizer, ids):
    found, frontend = tokenized(tmp_path, ["zh a1"], tokenizer=tokenizer)
    assert found == [ids]
    assert frontend.encode("zh a1", tokenizer=tokenizer).tolist() == ids
    if callable(tokenizer):
        with pytest.raises(mf.MelfeedError, match="Pass it as tokenizer="):
            frontend.encode("zh a1")


def test_sentencepiece(tmp_path, need):
    library, texts, model = need("sentencepiece"), ["the cat sat", "a cat and the hat"], io.BytesIO()
    library.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, vocab_size=14, minloglevel=2)
    tokenizer = library.SentencePieceProcessor(model_proto=model.getvalue())
    ids, frontend = tokenized(tmp_path, texts, tokenizer=tokenizer)
    assert (ids, frontend.vocabularies["tokens"].size) == (tokenizer.encode(texts), 14)
    with pytest.raises(mf.MelfeedError, match="lacks 'z'"):
        tokenized(tmp_path, ["cat z"], tokenizer=tokenizer)


def test_hugging_face_tokenizers(tmp_path, need):
    library = need("tokenizers")
    tokenizer = library.Tokenizer(library.models.WordLevel({"[UNK]": 0, "sat": 1, "cat": 2}, "[UNK]"))
    tokenizer.pre_tokenizer = library.pre_tokenizers.Whitespace()
    with pytest.raises(mf.MelfeedError, match=r"utterance t0: .*unknown='\[UNK\]'"):
        tokenized(tmp_path, ["cat dog sat"], tokenizer=tokenizer)
    assert tokenized(tmp_path, ["cat dog sat"], tokenizer=tokenizer, unknown="[UNK]")[0] == [[2, 0, 1]]


def test_supplied_tokens_are_never_overwritten(tmp_path):
    corpus = mf.from_items([{"id": "a", "text": "hello", "tokens": [9, 7]}])
    assert mf.prepare(corpus, tmp_path, tokenizer="english", quiet=True)[0]["tokens"].tolist() == [9, 7]


def test_supplied_symbols_must_be_those_of_the_alignment(tmp_path):
    write_recordings(tmp_path, 2)
    tokens = {"c000": ["sil", "b", "c"], "c001": ["sil", "c", "b"]}
    corpus = mf.from_items(
        {"id": k, "audio": tmp_path / f"corpus/wavs/{k}.wav", "tokens": v} for k, v in tokens.items()
    )
    store = mf.prepare(corpus, tmp_path / "store", alignments=tmp_path / "grids", max_rejected=0.5, quiet=True)
    assert store.ids == ["c000"]
    assert "token 1 is 'c', but its alignment has 'b'" in store.left_out[0].message


def test_tones_are_cut_from_phones(tmp_path):
    write_recordings(tmp_path, 1)
    write_textgrid(tmp_path / "grids" / "c000.TextGrid", [(0, 0.1, "n"), (0.1, 0.3, "i3"), (0.3, 0.5, "ao1")])
    options = {"recipe": "speedyspeech", "alignments": tmp_path / "grids", "quiet": True}
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", **options)
    batch, frontend = mf.collate(store, "speedyspeech", [0]), store.frontend
    assert frontend.decode(batch["phones"]) == ["n", "i", "ao"]
    assert frontend.decode(batch["tones"], "tones") == ["0", "3", "1"]
    assert frontend.encode("n i3 ao1").tolist() == batch["phones"][0].tolist()
    assert frontend.encode("n i3 ao1", "tones").tolist() == batch["tones"][0].tolist()


def test_blanks_chosen_in_prepare_reach_batches_and_inference(tmp_path):
    write_recordings(tmp_path, 1)
    recipe = mf.recipe("vits", add_blank=True)
    store = mf.prepare(
        mf.open(tmp_path / "corpus"), tmp_path / "store", recipe=recipe, vocab=list("_Clip 0."), quiet=True
    )
    expected = [0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0]
    assert mf.collate(store, "vits", [0])["text"][0].tolist() == store.frontend.encode("Clip 0.").tolist() == expected


def test_deepvoice3s_frontend_encodes_as_its_batches_do(tmp_path):
    write_recordings(tmp_path, 1)
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", recipe="deepvoice3", quiet=True)
    assert mf.collate(store, "deepvoice3", [0])["text"].ravel().tolist() == store.frontend.encode("Clip 0.").tolist()


def test_vocabularies_that_cannot_be_right_are_refused(tmp_path):
    (tmp_path / "counts.txt").write_text("a 6\nb 6\n")
    for vocab, message in [({"a", "b"}, "in order"), (tmp_path / "counts.txt", "look like counts")]:
        with pytest.raises(mf.MelfeedError, match=message):
            tokenized(tmp_path, ["ab"], vocab=vocab)
    with pytest.raises(mf.MelfeedError, match="the id 99, past a vocabulary of 2"):
        mf.prepare(mf.from_items([{"id": "a", "tokens": [1, 99]}]), tmp_path / "store", vocab=["_", "a"])
