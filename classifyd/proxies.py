"""Which proxy, if any, the client goes through.

Left to itself, httpx sends calls to this machine through HTTP_PROXY too, with their keys, and fails
on some common entries of NO_PROXY.
"""

from ipaddress import ip_address
from socket import inet_aton
from urllib.request import getproxies, proxy_bypass

import httpx


def find_proxy(url: httpx.URL) -> str | None:
    """The proxy that the environment names for this URL. Loopback never has one."""
    host = f"[{url.host}]" if ":" in url.host else url.host
    if _is_this_machine(url.host) or any(map(proxy_bypass, {url.host, host, url.netloc.decode()})):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def without_credentials(proxy: str) -> str:
    scheme, _, rest = proxy.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"


def _is_this_machine(host: str) -> bool:
    host = host.removeprefix("::ffff:")
    try:
        address = ip_address(host if ":" in host else inet_aton(host))  # It reads 127.1 too.
    except (OSError, ValueError):
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
