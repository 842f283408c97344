"""Meaning, by small models from Hugging Face. They need the extra `semantic`."""

import os
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from otel_agent_replay.diff.prose import Judgement, facts

# Each may be a model's name or a folder. Entailment takes several, with commas between them.
_EMBEDDINGS = "OTR_EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2"
# Each of these alone is sure of some changed verbs, such as "charged" and "credited", but seldom of the same ones.
_ENTAILMENT = "OTR_ENTAILMENT_MODEL", "cross-encoder/nli-deberta-v3-base,MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_METHOD = "local embeddings and entailment"
_LEAST_SIMILARITY, _LEAST_CONTRADICTION = 0.6, 0.95
# All must lean to entailment, and one must be sure. Where the rest is word for word the same, all must be sure.
_LEANING, _SURE = 0.88, 0.98
_MOST_TOKENS = 256
# The models take "will be refunded" and "may be refunded" for "was refunded".
_MOODS = {
    "possibility": r"may|might|maybe|perhaps|possibly|probably|likely|should|unsure|seems?|appears?",
    "condition": r"if|unless|provided|as long as|until|once",
    "future": r"will|won't|\w+'ll|going to|shall|about to",
    "permission": r"can(?!'t| not)|(?<!not )able to",
    "duty": r"must|(have|has|needs?) to|required",
    "attempt": r"tr(y|ie[sd]|ying)|attempt\w*|almost|nearly",
    "restriction": r"only|partial\w*|partly|some|most|temporar\w+|except",
}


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
    doubts = [
        f"only one states a {mood}"
        for mood, words in _MOODS.items()
        if len({bool(re.search(rf"(?i)\b(?-i:(?!May))({words})\b", text.replace("’", "'"))) for text in (one, other)})
        > 1
    ]
    doubts += [] if facts.are_in_one_order(one, other) else ["names or numbers have changed places"]
    doubts += [] if _is_latin(one + other) else ["the models know only English"]
    least = _SURE if _swaps_one_word(one, other) else _LEANING
    is_entailed = entailment >= least and any(opinion["entailment"] >= _SURE for opinion in opinions)
    if doubts or similarity < _LEAST_SIMILARITY or not is_entailed:
        return Judgement("undecided", _METHOD, "; ".join([*doubts, scores]))
    return Judgement("equivalent", _METHOD, scores)


def _swaps_one_word(one: str, other: str) -> bool:
    words = [re.findall(r"[\w']+", text.lower()) for text in (one, other)]
    return len(words[0]) == len(words[1]) and sum(map(str.__ne__, *words)) == 1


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

    tokenizer, model = _load(_chosen(*_EMBEDDINGS)[0], "AutoModel")
    with torch.inference_mode():
        vectors = [model(**tokenizer(text, return_tensors="pt", truncation=True))[0].mean(1) for text in (one, other)]
    return float(torch.cosine_similarity(*vectors))


def _opinion(name: str, one: str, other: str) -> dict[str, float]:
    """The lesser of both directions, since an answer that says more still entails one that says less."""
    import torch

    tokenizer, model = _load(name, "AutoModelForSequenceClassification")
    with torch.inference_mode():
        scores = model(**tokenizer([one, other], [other, one], padding=True, return_tensors="pt")).logits.softmax(1)
    return {model.config.id2label[at].lower(): score for at, score in enumerate(scores.amin(0).tolist())}
