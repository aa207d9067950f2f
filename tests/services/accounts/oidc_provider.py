"""An OpenID Connect provider on a loopback port: Django OAuth Toolkit, which shares no code with our client.

It demands PKCE and the client's secret. Its sign-in page is a stand-in: /as/NAME/ signs in as that person.
"""

import sys
from wsgiref.simple_server import make_server

import django
from django.conf import settings
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "nearkin", "secret-of-the-client"
urlpatterns = []


def run_provider(callback_url):
    listener = make_server("127.0.0.1", 0, None)
    issuer = f"http://127.0.0.1:{listener.server_port}"
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "oauth2_provider"]
    settings.configure(
        SECRET_KEY="for a test",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=apps,
        MIGRATION_MODULES={app.rpartition(".")[2]: None for app in apps},
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_ISS_ENDPOINT": issuer,
            "OIDC_RSA_PRIVATE_KEY": RSAKey.generate_key(2048).as_pem(private=True).decode(),
            "OAUTH2_VALIDATOR_CLASS": f"{__name__}.WithName",
            "PKCE_REQUIRED": True,
            "SCOPES": dict.fromkeys(("openid", "profile", "email"), ""),
        },
    )
    django.setup()
    from django.contrib.auth import login, models
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import include, path
    from oauth2_provider.models import Application
    from oauth2_provider.oauth2_validators import OAuth2Validator

    class WithName(OAuth2Validator):
        def get_additional_claims(self, request):
            return {"preferred_username": request.user.username}

    def sign_in_user(request, name):
        login(request, models.User.objects.get_or_create(username=name)[0])
        return HttpResponse()

    globals()["WithName"] = WithName
    urlpatterns.extend([path("as/<name>/", sign_in_user), path("", include("oauth2_provider.urls"))])
    call_command("migrate", run_syncdb=True, verbosity=0)
    print(issuer, flush=True)
    Application.objects.create(
        client_id=CLIENT_ID,
        client_secret=CLIENT_SECRET,
        client_type="confidential",
        authorization_grant_type="authorization-code",
        algorithm="RS256",
        redirect_uris=callback_url,
        skip_authorization=True,
    )
    listener.set_app(get_wsgi_application())
    listener.serve_forever()


if __name__ == "__main__":
    run_provider(sys.argv[1])
