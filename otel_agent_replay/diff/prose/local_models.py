"""Meaning, by two small models from Hugging Face. They need the extra `semantic`."""

import os
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from otel_agent_replay.diff.prose import Judgement, facts

# Each may be a model's name or a folder.
_EMBEDDINGS = "OTR_EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2"
_ENTAILMENT = "OTR_ENTAILMENT_MODEL", "cross-encoder/nli-deberta-v3-small"
_METHOD = "local embeddings and entailment"
_LEAST_SIMILARITY, _LEAST_ENTAILMENT, _LEAST_CONTRADICTION = 0.6, 0.95, 0.95
_MOST_TOKENS = 256
# The models take "will be refunded" and "may be refunded" for "was refunded".
_MOODS = {
    "possibility": r"may|might|maybe|perhaps|possibly|probably|likely|should|unsure|seems?|appears?",
    "condition": r"if|unless|provided|as long as|until|once",
    "future": r"will|won't|\w+'ll|going to|shall|about to",
    "permission": r"can(?!'t| not)|(?<!not )able to",
    "duty": r"must|(have|has|needs?) to|required",
    "restriction": r"only|partial\w*|partly|some|most|temporar\w+|except",
}


def are_installed() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers"))


@cache
def _load(variable: str, default: str, kind: str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = os.environ.get(variable) or default
    return transformers.AutoTokenizer.from_pretrained(name), getattr(transformers, kind).from_pretrained(name).eval()


def compare(one: str, other: str) -> Judgement:
    one, other = _without_shared_sentences(one, other)
    try:
        tokenizer, _ = _load(*_ENTAILMENT, "AutoModelForSequenceClassification")
        if max(len(tokenizer.tokenize(text)) for text in (one, other)) > _MOST_TOKENS:
            return Judgement("undecided", _METHOD, f"what differs is over {_MOST_TOKENS} tokens. Try --judge MODEL")
        similarity, (forth, back) = _similarity(one, other), _inferences(one, other)
    except OSError as error:
        return Judgement("undecided", _METHOD, f"a model could not be loaded: {str(error).splitlines()[0]}")
    entailment, contradiction = (min(forth[label], back[label]) for label in ("entailment", "contradiction"))
    scores = f"similarity {similarity:.2f}, entailment {entailment:.2f}, contradiction {contradiction:.2f}"
    if contradiction >= _LEAST_CONTRADICTION:
        return Judgement("different", _METHOD, scores)
    doubts = [
        f"only one states a {mood}"
        for mood, words in _MOODS.items()
        if len({bool(re.search(rf"(?i)\b(?-i:(?!May))({words})\b", text.replace("’", "'"))) for text in (one, other)})
        > 1
    ]
    doubts += [] if facts.are_in_one_order(one, other) else ["names or numbers have changed places"]
    doubts += [] if _is_latin(one + other) else ["the models know only English"]
    if doubts or similarity < _LEAST_SIMILARITY or entailment < _LEAST_ENTAILMENT:
        return Judgement("undecided", _METHOD, "; ".join([*doubts, scores]))
    return Judgement("equivalent", _METHOD, scores)


def _is_latin(text: str) -> bool:
    return not any(letter.isalpha() and ord(letter) > 0x24F for letter in text)


def _without_shared_sentences(one: str, other: str) -> tuple[str, str]:
    """A small change is lost among many words that are the same."""
    sides = [re.split(r"(?<=[.!?])\s+|\n+", text.strip()) for text in (one, other)]
    for end in (0, -1):
        while min(map(len, sides)) > 1 and sides[0][end] == sides[1][end]:
            del sides[0][end], sides[1][end]
    return " ".join(sides[0]), " ".join(sides[1])


def _similarity(one: str, other: str) -> float:
    import torch

    tokenizer, model = _load(*_EMBEDDINGS, "AutoModel")
    with torch.inference_mode():
        vectors = [model(**tokenizer(text, return_tensors="pt", truncation=True))[0].mean(1) for text in (one, other)]
    return float(torch.cosine_similarity(*vectors))


def _inferences(one: str, other: str) -> list[dict[str, float]]:
    """In both directions, since an answer that says more still entails one that says less."""
    import torch

    tokenizer, model = _load(*_ENTAILMENT, "AutoModelForSequenceClassification")
    with torch.inference_mode():
        scores = model(**tokenizer([one, other], [other, one], padding=True, return_tensors="pt")).logits.softmax(1)
    return [{model.config.id2label[at].lower(): score for at, score in enumerate(row)} for row in scores.tolist()]
