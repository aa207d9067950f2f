"""The Compose file and the documented commands, checked without a Docker engine or nginx."""

import asyncio
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from tests.support import PROJECT_ROOT

COMPOSE = (PROJECT_ROOT / "docker-compose.yml").read_text()
GUIDE = (PROJECT_ROOT / "docs" / "deployment.md").read_text()


def get_compose_value(key, variables):
    """Compose interpolates `${NAME:-default}` as a POSIX shell does."""
    [template] = re.findall(rf"\b{key}: (\S+)", COMPOSE)
    return subprocess.check_output(["/bin/sh", "-c", f'echo "{template}"'], env=variables, text=True).strip()


def resolve_client_address(trusted_proxies, peer_address, forwarded_for):
    """Return the address that uvicorn reports to the application. No connection is made."""

    async def ignore_request(*_):
        pass

    scope = {"type": "http", "client": (peer_address, 1), "headers": [(b"x-forwarded-for", forwarded_for.encode())]}
    with ThreadPoolExecutor(1) as executor:  # Playwright may be running an event loop in this thread
        executor.submit(
            asyncio.run, ProxyHeadersMiddleware(ignore_request, trusted_proxies)(scope, None, None)
        ).result()
    return scope["client"][0]


@pytest.mark.parametrize("variables", [{}, {"DOCKER_SUBNET_PREFIX": "10.9.8"}])
def test_compose_trusts_only_the_gateway(variables):
    trusted_proxies = get_compose_value("NEARKIN_TRUSTED_PROXIES", variables)
    assert resolve_client_address(trusted_proxies, "172.20.0.5", "192.0.2.1") == "172.20.0.5"
    gateway = get_compose_value("gateway", variables)
    prefix = gateway.removesuffix(".1")
    assert get_compose_value("subnet", variables) == f"{prefix}.0/24"
    assert resolve_client_address(trusted_proxies, f"{prefix}.3", "192.0.2.1") == f"{prefix}.3"
    assert resolve_client_address(trusted_proxies, gateway, "192.0.2.1, 172.20.0.5") == "172.20.0.5"


def test_nginx_example_replaces_forwarded_for_header():
    assert re.findall(r"proxy_set_header X-Forwarded-For (\S+);", GUIDE) == ["$remote_addr"]


def test_documented_setup_stores_required_variables(tmp_path):
    [script] = [block for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL) if "docker compose exec" in block]
    subprocess.run(["sh", "-ec", script.partition("docker compose")[0]], cwd=tmp_path, check=True)
    stored_names = re.findall(r"^(\w+)=\w+$", (tmp_path / ".env").read_text(), re.MULTILINE)
    assert set(stored_names) == set(re.findall(r"\$\{(\w+):\?", COMPOSE)) == {"POSTGRES_PASSWORD"}
