"""Chats are short, so they stay in memory, and only a summary is saved."""

import json
import logging
import threading
import uuid

from django.db import connection

from . import assistant

logger = logging.getLogger(__name__)
_chats = {}


def messages_of(session):
    return _chats.setdefault(session.setdefault("chat_id", uuid.uuid4().hex), [])


def close(session, customer, comment):
    messages = _chats.pop(session.pop("chat_id", None), [])
    threading.Thread(target=_summarise, args=(customer, messages, comment), daemon=True).start()


def _summarise(customer, messages, comment):
    try:
        transcript = f"{json.dumps(messages)}\n\nThe customer's parting comment: {comment}"
        customer.summaries.create(text=assistant.complete("Summarise this chat for our records.", transcript))
    except Exception:
        logger.exception("could not summarise a chat")
    finally:
        connection.close()
