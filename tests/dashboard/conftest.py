import http.client
import json
from urllib.parse import urlsplit

import pytest


class Dashboard:
    """The real command, beside the test's own queue."""

    def __init__(self, queue, *options, **popen):
        self.process = queue.spawn("dashboard", "--json", "--port", 0, *options, **popen)
        self.printed = ""
        while not self.printed.endswith("}\n") and (line := self.process.stdout.readline()):
            self.printed += line
        assert self.printed, self.process.stderr.read()
        announced = json.loads(self.printed)
        self.url, self.token = announced["url"], announced["token"]
        self.port = urlsplit(self.url).port

    def ask(self, path, method="GET", **headers):
        """The response, with its body as `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, None, {"Authorization": f"Bearer {self.token}"} | headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            assert (*self.process.communicate(), self.process.returncode) == ("", "", 0)


@pytest.fixture
def dashboard(queue):
    """Starts one. It must end cleanly, having logged nothing."""
    started = []
    yield lambda *options: started.append(Dashboard(queue, *options)) or started[-1]
    for one in started:
        one.stop()
