import os

from celery import Celery
from clerk import answer

app = Celery("tasks", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task
def handle(question):
    return answer(question)
