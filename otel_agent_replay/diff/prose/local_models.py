"""Meaning, by small models from Hugging Face. They need the extra `semantic`."""

import os
import re
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from otel_agent_replay.diff.prose import Judgement, wording

# Each may be a model's name or a folder. Entailment takes several, with commas between them.
_EMBEDDINGS = "OTR_EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2"
# Each of these alone is sure of some changed verbs, such as "charged" and "credited", but seldom of the same ones.
_ENTAILMENT = "OTR_ENTAILMENT_MODEL", "cross-encoder/nli-deberta-v3-base,MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_METHOD = "local embeddings and entailment"
_LEAST_SIMILARITY, _LEAST_CONTRADICTION = 0.6, 0.95
_LEANING, _SURE = 0.7, 0.97  # All must lean to entailment, and one must be sure.
_MOST_TOKENS = 256


def are_installed() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers"))


@cache
def _load(name: str, kind: str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, kind).from_pretrained(name).float().eval()
    return transformers.AutoTokenizer.from_pretrained(name), model


def _chosen(variable: str, default: str) -> list[str]:
    return [name.strip() for name in (os.environ.get(variable) or default).split(",")]


def compare(one: str, other: str) -> Judgement:
    one, other = _without_shared_sentences(one, other)
    try:
        tokenizer, _ = _load(_chosen(*_ENTAILMENT)[0], "AutoModelForSequenceClassification")
        if max(len(tokenizer.tokenize(text)) for text in (one, other)) > _MOST_TOKENS:
            return Judgement("undecided", _METHOD, f"what differs is over {_MOST_TOKENS} tokens. Try --judge MODEL")
        similarity, opinions = _similarity(one, other), [_opinion(name, one, other) for name in _chosen(*_ENTAILMENT)]
    except OSError as error:
        return Judgement("undecided", _METHOD, f"a model could not be loaded: {str(error).splitlines()[0]}")
    entailment, contradiction = (min(opinion[label] for opinion in opinions) for label in ("entailment", "contradiction"))
    scores = f"similarity {similarity:.2f}, entailment {entailment:.2f}, contradiction {contradiction:.2f}"
    if contradiction >= _LEAST_CONTRADICTION:
        return Judgement("different", _METHOD, scores)
    doubts = wording.doubts(one, other)
    if not _are_synonyms(*(swapped := wording.swapped(one, other))):
        doubts.append("{!r} may not mean {!r}".format(*map(" ".join, swapped)))
    is_entailed = entailment >= _LEANING and any(opinion["entailment"] >= _SURE for opinion in opinions)
    if doubts or similarity < _LEAST_SIMILARITY or not is_entailed:
        return Judgement("undecided", _METHOD, "; ".join([*doubts, scores]))
    return Judgement("equivalent", _METHOD, scores)


def _are_synonyms(lost: list[str], gained: list[str]) -> bool:
    """Out of their sentences, in which any word that fits passes for the same."""
    if not lost or not gained:
        return True
    fewer, more = sorted((lost, gained), key=len)
    if all(any(_similarity(word, other) >= _LEAST_SIMILARITY for other in more) for word in fewer):
        return True
    opinions = (_opinion(name, " ".join(lost), " ".join(gained)) for name in _chosen(*_ENTAILMENT))
    return all(opinion["entailment"] >= _LEANING for opinion in opinions)


def _without_shared_sentences(one: str, other: str) -> tuple[str, str]:
    """A small change is lost among many words that are the same."""
    sides = [re.split(r"(?<=[.!?])\s+|\n+", text.strip()) for text in (one, other)]
    for end in (0, -1):
        while min(map(len, sides)) > 1 and sides[0][end] == sides[1][end]:
            del sides[0][end], sides[1][end]
    return " ".join(sides[0]), " ".join(sides[1])


def _similarity(one: str, other: str) -> float:
    return float(_embedding(one) @ _embedding(other))


@lru_cache(1024)
def _embedding(text: str) -> Any:
    import torch

    tokenizer, model = _load(_chosen(*_EMBEDDINGS)[0], "AutoModel")
    with torch.inference_mode():
        vector = model(**tokenizer(text, return_tensors="pt", truncation=True))[0][0].mean(0)
    return vector / vector.norm()


def _opinion(name: str, one: str, other: str) -> dict[str, float]:
    """The lesser of both directions, since an answer that says more still entails one that says less."""
    import torch

    tokenizer, model = _load(name, "AutoModelForSequenceClassification")
    with torch.inference_mode():
        scores = model(**tokenizer([one, other], [other, one], padding=True, return_tensors="pt")).logits.softmax(1)
    return {model.config.id2label[at].lower(): score for at, score in enumerate(scores.amin(0).tolist())}
