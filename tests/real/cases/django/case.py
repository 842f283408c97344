"""A view in a project made by `django-admin startproject`, on `manage.py runserver`, with the ORM and the session."""

from urllib.request import urlopen

from tests.support.units import free_port, listens, wait_until

PORT = free_port()
COMMAND = f"python manage.py runserver {PORT}"
EDIT = ("Save a note.", "Keep a note.")
PYTHONS = ("3.12", "3.13", "3.14")


def prepare(machine):
    machine.sh("django-admin startproject site1 . && cp views.py site1/urls.py && echo db.sqlite3 >> .gitignore")
    machine.sh("git add -A && git commit -qm site && python manage.py migrate")


def drive(machine):
    wait_until(lambda: listens(PORT))
    urlopen(f"http://127.0.0.1:{PORT}/chat?q=milk", timeout=60).read()
