"""Meaning, by two local models from Hugging Face. They need the extra `semantic`."""

import os
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from otel_agent_replay.diff.prose import Judgement, wording

# Each may be a model's name or a folder.
_EMBEDDINGS = "OTR_EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2"
# Smaller ones are sure that "charged" means "credited", and "drafted" "sent".
_ENTAILMENT = "OTR_ENTAILMENT_MODEL", "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
_METHOD = "local embeddings and entailment"
_LEAST_SIMILARITY, _LEAST_CONTRADICTION = 0.6, 0.95
_LEAST_ENTAILMENT, _LEAST_WITH_OTHER_WORDS = 0.98, 0.995
_MOST_TOKENS = 256


def are_installed() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers"))


@cache
def _load(variable: str, default: str, kind: str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = os.environ.get(variable) or default
    model = getattr(transformers, kind).from_pretrained(name).float().eval()
    return transformers.AutoTokenizer.from_pretrained(name), model


def compare(one: str, other: str) -> Judgement:
    one, other = _without_shared_sentences(one, other)
    try:
        tokenizer, _ = _load(*_ENTAILMENT, "AutoModelForSequenceClassification")
        if max(len(tokenizer.tokenize(text)) for text in (one, other)) > _MOST_TOKENS:
            return Judgement("undecided", _METHOD, f"what differs is over {_MOST_TOKENS} tokens. Try --judge MODEL")
        similarity, opinion = _similarity(one, other), _opinion(one, other)
    except OSError as error:
        return Judgement("undecided", _METHOD, f"a model could not be loaded: {str(error).splitlines()[0]}")
    entailment, contradiction = opinion["entailment"], opinion["contradiction"]
    scores = f"similarity {similarity:.2f}, entailment {entailment:.2f}, contradiction {contradiction:.2f}"
    if contradiction >= _LEAST_CONTRADICTION:
        return Judgement("different", _METHOD, scores)
    doubts = wording.doubts(one, other)
    least = _LEAST_WITH_OTHER_WORDS if wording.has_swapped_words(one, other) else _LEAST_ENTAILMENT
    if doubts or similarity < _LEAST_SIMILARITY or entailment < least:
        return Judgement("undecided", _METHOD, "; ".join([*doubts, scores]))
    return Judgement("equivalent", _METHOD, scores)


def _without_shared_sentences(one: str, other: str) -> tuple[str, str]:
    """A small change is lost among many words that are the same."""
    sides = [re.split(r"(?<=[.!?])\s+|\n+", text.strip()) for text in (one, other)]
    for end in (0, -1):
        while min(map(len, sides)) > 1 and sides[0][end] == sides[1][end]:
            del sides[0][end], sides[1][end]
    return " ".join(sides[0]), " ".join(sides[1])


def _similarity(one: str, other: str) -> float:
    return float(_embedding(one) @ _embedding(other))


def _embedding(text: str) -> Any:
    import torch

    tokenizer, model = _load(*_EMBEDDINGS, "AutoModel")
    with torch.inference_mode():
        vector = model(**tokenizer(text, return_tensors="pt", truncation=True))[0][0].mean(0)
    return vector / vector.norm()


def _opinion(one: str, other: str) -> dict[str, float]:
    """The lesser of both directions, since an answer that says more still entails one that says less."""
    import torch

    tokenizer, model = _load(*_ENTAILMENT, "AutoModelForSequenceClassification")
    with torch.inference_mode():
        scores = model(**tokenizer([one, other], [other, one], padding=True, return_tensors="pt")).logits.softmax(1)
    return {model.config.id2label[at].lower(): score for at, score in enumerate(scores.amin(0).tolist())}
