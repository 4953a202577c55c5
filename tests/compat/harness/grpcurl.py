"""Calls a daemon with grpcurl and a release's own .proto files, as generated stubs would."""

import json
import re

from harness.programs import TIMEOUT, run, start

# grpcurl exits with this number plus the status code of a call that fails.
_STATUS_BASE = 64


def _messages(text):
    decoder, messages = json.JSONDecoder(), []
    while text := text.lstrip():
        message, end = decoder.raw_decode(text)
        messages.append(message)
        text = text[end:]
    return messages


class Stream:
    """A streaming call that stays open until `close`."""

    def __init__(self, command):
        self._process = start(*command)

    def send(self, request):
        self._process.stdin.write(json.dumps(request) + "\n")
        self._process.stdin.flush()

    def receive(self):
        # grpcurl indents all of a message but its first and last lines.
        text = ""
        while not re.search(r"^\{?\}$", text, re.MULTILINE):
            line = self._process.stdout.readline()
            assert line, "the stream ended"
            text += line
        return json.loads(text)

    def close(self):
        """Drops the connection."""
        self._process.kill()
        self._process.communicate(timeout=TIMEOUT)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Stub:
    """A method's name is one of daglane.v1.Daglane, unless it has a service and a slash before it.

    Responses are in Protobuf's JSON form, with default values written out.
    """

    def __init__(self, protos, address, *flags):
        files = ["-proto=daglane/v1/service.proto", "-proto=grpc/health/v1/health.proto"]
        self._command = ["grpcurl", f"-import-path={protos}", *files, "-emit-defaults", "-d=@"]
        self._command += [*(flags or ["-plaintext"]), f"-max-time={TIMEOUT}"]
        self._command.append(address.replace("unix:", "unix://"))

    def _for(self, method):
        return [*self._command, method if "/" in method else f"daglane.v1.Daglane/{method}"]

    def call(self, method, **request):
        [response] = self.call_many(method, [request])
        return response

    def call_many(self, method, requests):
        """Sends every request on one stream, and returns the responses."""
        return _messages(run(*self._for(method), input="".join(map(json.dumps, requests))).stdout)

    def status(self, method, **request):
        """Returns the call's status code, which is 0 if it succeeds."""
        done = run(*self._for(method), input=json.dumps(request), status=None)
        assert done.returncode == 0 or done.returncode > _STATUS_BASE, done.stderr
        return done.returncode and done.returncode - _STATUS_BASE

    def open(self, method):
        return Stream(self._for(method))
