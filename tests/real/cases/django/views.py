from clerk import answer
from django.contrib.auth.models import User
from django.http import JsonResponse
from django.urls import path


def chat(request):
    User.objects.get_or_create(username="ann")
    request.session["said"] = said = answer(request.GET["q"])
    return JsonResponse({"answer": said})


urlpatterns = [path("chat", chat)]
