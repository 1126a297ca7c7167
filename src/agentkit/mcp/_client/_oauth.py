"""Signs the host's user, or each caller, in to servers.

The SDK runs the protocol: discovery, registration, PKCE, refreshing and revoking. This file gives
it our settings and stores. Tokens are kept under the server's name and exact URL, so they are
never sent to another server.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import anyio
import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthStore,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    client_credentials,
)

from agentkit.mcp._client._caller_oauth import CallerOAuth
from agentkit.mcp._client._credentials import needs_person
from agentkit.mcp._client._http_client import ssl_context
from agentkit.mcp._client._loopback import CallbackListener
from agentkit.mcp._client._pool import DetachedTaskGroup
from agentkit.mcp._client._settings import ServerSpec
from agentkit.mcp._client._token_store import TokenTable, UserTokenFile
from agentkit.mcp._status import McpError
from agentkit.tools import Caller

_HOST_USER = "local"
# The SDK can tie a sign-in to one browser session. It is tied to the caller here, and that is all.
_SESSION = "agentkit"
_ADVICE = {
    "wrong_user": "Another caller started this sign-in.",
    "insecure_server_url": "OAuth needs an https:// URL, except on this machine.",
    "resource_mismatch": "The server's OAuth metadata is for another URL.",
    "issuer_not_listed": "The server now names another authorization server than the one that its "
    "client_id was used with. If that is intended, run `agentkit mcp logout` for it.",
}
_new_app = partial(OAuthApp, http_client_factory=lambda: httpx2.AsyncClient(verify=ssl_context()))


class OAuthClient:
    """The OAuth side of one `McpServers`. A `caller` of `None` is the host's own user."""

    def __init__(self, specs: Mapping[str, ServerSpec], callers: CallerOAuth | None) -> None:
        self._specs = specs
        self._file = UserTokenFile()
        self._store: OAuthStore = self._file
        self._host_app = _new_app("agentkit", store=self._file, server_settings=self._settings)
        self._app = self._host_app
        if callers is not None:
            self._store = TokenTable(callers.store, callers.encryption_key)
            self._app = _new_app(
                callers.client_name,
                store=self._store,
                redirect_uri=callers.redirect_url,
                client_metadata_url=callers.client_metadata_url,
                server_settings=self._settings,
            )
        self._issuers: dict[StoreKey, str] = {}
        self._listeners: dict[str, CallbackListener] = {}
        self._starting: dict[str, anyio.Lock] = {}

    async def find_auth(self, spec: ServerSpec, caller: Caller | None) -> UserAuth | None:
        """What adds tokens to a connection's requests, or `None` if nobody has signed in."""
        auth = self._auth(spec, caller)
        if not needs_person(spec.address):
            return auth
        context = AuthContext(server_url=auth.server_url, user_id=auth.user_id, account=spec.name)
        store = self._file if caller is None else self._store
        return auth if await store.get(StoreKey(kind="tokens", context=context)) else None

    async def start(
        self,
        spec: ServerSpec,
        caller: Caller | None,
        tasks: DetachedTaskGroup,
        challenge: Challenge | None = None,
    ) -> str:
        """Return the URL on which to sign in. For the host's user, also listen for the callback."""
        auth = self._auth(spec, caller)
        start = partial(auth.start_authorization, challenge, session_id=_SESSION)
        with _explained("Signing in cannot start", spec):
            tokens = await auth.get_tokens() if challenge and challenge.insufficient_scope else None
            if challenge and tokens and {*challenge.scopes} <= {*tokens.scopes}:
                raise McpError("It has all the scopes that it names, so signing in would not help.")
            if caller is not None:
                return (await start()).url
            async with self._starting.setdefault(spec.name, anyio.Lock()):
                listener = self._listeners.get(spec.name)
                if listener is None or listener.is_closed:
                    if listener is not None:
                        await listener.done.wait()  # It may still have the port.
                    assert spec.address.oauth is not None
                    listener = CallbackListener(spec.address.oauth.callback_port)
                    self._listeners[spec.name] = listener
                    tasks.start(partial(listener.serve, partial(self.finish, caller=None)))
                try:
                    request = await start(redirect_uri=_redirect_uri(spec, listener.port))
                except BaseException:
                    if not listener.states:
                        listener.close("The sign-in did not start.")
                    raise
                listener.states.add(request.state)
                listener.keep_open()
                return request.url

    async def finish(self, callback_url: str, caller: Caller | None) -> str:
        """Exchange the callback's code for tokens, and return the server's name."""
        app, user = (self._host_app, _HOST_USER) if caller is None else (self._app, caller.id)
        with _explained("Signing in failed"):
            waiting = [each for each in self._listeners.values() if each.expects(callback_url)]
        outcome = "The sign-in was interrupted."
        try:
            with _explained("Signing in failed"):
                done = await app.finish_authorization(
                    callback_url, user_id=user, session_id=_SESSION
                )
        except McpError as error:
            outcome = str(error)
            raise
        else:
            outcome = ""
        finally:
            for listener in waiting if caller is None else ():
                listener.close(outcome or None)
        return str(done.account)

    async def wait(self, name: str) -> None:
        """Wait for the end of the sign-in that the host's user has started."""
        if (listener := self._listeners.get(name)) is None:
            raise McpError(f"No sign-in to MCP server {name!r} was started.")
        await listener.done.wait()
        if listener.error:
            raise McpError(listener.error)

    async def sign_out(self, spec: ServerSpec, caller: Caller | None) -> bool:
        """Delete the tokens, and return whether the authorization server also revoked them."""
        with _explained("Signing out failed", spec):
            auth = await self.find_auth(spec, caller)
            revoked = auth is not None and await auth.delete_tokens()
            if caller is None and (issuer := await self._store.get(key := _issuer_key(spec))):
                await self._store.compare_and_set(key, issuer, None, None)
                self._issuers.pop(key, None)
            return revoked

    def stop_listening(self) -> None:
        for listener in self._listeners.values():
            if not listener.is_closed:
                listener.close("The servers were closed before the sign-in was finished.")
        self._listeners.clear()
        self._starting.clear()

    def _auth(self, spec: ServerSpec, caller: Caller | None) -> UserAuth:
        is_hosts_user = caller is None and needs_person(spec.address)
        app = self._host_app if is_hosts_user else self._app
        user = _HOST_USER if caller is None else caller.id
        return app.auth(spec.address.url, user_id=user, account=spec.name)

    async def _settings(self, context: AuthContext) -> ServerSettings:
        spec = self._specs.get(context.account or "")
        options = spec.address.oauth if spec else None
        if spec is None or options is None or spec.address.url != context.server_url:
            raise OAuthError("The server was changed or removed meanwhile")
        if options.client_id is None:
            scopes = options.scopes or None
            return ServerSettings(
                scopes=scopes, allow_fixed_redirect_uri=bool(options.redirect_uri)
            )
        client = RegisteredClient(
            issuer=await self._issuer(spec),
            client_id=options.client_id,
            client_secret=options.client_secret,
        )
        if options.client_credentials:
            return ServerSettings(client=client, grant=client_credentials, scopes=options.scopes)
        # This client is only ever used with one issuer, so its redirect needs no issuer hash.
        return ServerSettings(
            client=client, scopes=options.scopes or None, allow_fixed_redirect_uri=True
        )

    async def _issuer(self, spec: ServerSpec) -> str:
        """The authorization server of a configured client: the first that the server ever named.

        Otherwise a server could later name another one, and have the client's secret sent there.
        """
        if (key := _issuer_key(spec)) not in self._issuers:
            if (issuer := await self._store.get(key)) is None:
                anyone = _new_app("agentkit", store=self._store).auth(spec.address.url, user_id="-")
                issuer = (await anyone.discover()).authorization_server.issuer
                await self._store.compare_and_set(key, None, issuer, None)
            self._issuers[key] = issuer
        return self._issuers[key]


def _issuer_key(spec: ServerSpec) -> StoreKey:
    client_id = spec.address.oauth and spec.address.oauth.client_id
    return StoreKey(kind="agentkit_issuer_v1", id=f"{spec.address.url} {client_id}")


def _redirect_uri(spec: ServerSpec, port: int) -> str:
    options = spec.address.oauth
    assert options is not None
    if options.client_id:  # Clients are usually registered with this form.
        return options.redirect_uri or f"http://localhost:{port}/callback"
    return options.redirect_uri or f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"


def raise_if_challenged(response: httpx2.Response, server_url: str) -> None:
    """Raise if the server asks for a sign-in. The SDK raises it in the one call that it ends."""
    if challenge := Challenge.from_response(response, server_url):
        error = AuthorizationRequiredError()
        error.challenge = challenge
        raise error


def explain(error: Exception) -> str:
    """Say why OAuth failed. The SDK's own advice names settings that our users do not have."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} lets no client register itself. Register one there, and set "
            'its "client_id" and "callback_port" under "oauth".'
        )
    return _ADVICE.get(getattr(error, "reason", ""), f"{str(error).rstrip('.')}.")


@contextmanager
def _explained(what: str, spec: ServerSpec | None = None) -> Iterator[None]:
    try:
        yield
    except (OAuthError, ValueError) as error:
        text = f"{what}: {explain(error)}"
        raise McpError(spec.address.secrets.hide(text) if spec else text) from None
