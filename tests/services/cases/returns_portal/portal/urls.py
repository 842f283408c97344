from django.contrib.auth.views import LoginView
from django.urls import path
from returns import api, views

urlpatterns = [
    path("login/", LoginView.as_view(), name="login"),
    path("help/<slug:topic>/", views.help_page, name="help"),
    path("orders/", views.orders, name="orders"),
    path("chat/", views.chat),
    path("chat/stream/", views.chat_stream),
    path("chat/end/", views.end_chat),
    path("claims/", views.open_claim),
    path("claims/<int:pk>/", views.claim, name="claim"),
    path("api/v1/assist/", api.assist),
    path("webhooks/carrier/", api.carrier_webhook),
]
