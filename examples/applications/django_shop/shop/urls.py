from coupons import views
from django.contrib.auth.views import LoginView
from django.urls import path

urlpatterns = [
    path("accounts/login/", LoginView.as_view()),
    path("coupons/<code>/redeem/", views.redeem),
]
