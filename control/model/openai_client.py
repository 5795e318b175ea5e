"""What the two APIs of OpenAI's SDK have in common."""

import openai

from reflexarc.control.model import endpoints
from reflexarc.drivers.errors import UsageError


class OpenAiClient:
    def __init__(self, model: endpoints.Model) -> None:
        self._model = model
        try:
            self._client = openai.OpenAI(**endpoints.client_options(model, openai))
        except openai.OpenAIError:
            raise UsageError(f"{model.bare_name} needs OPENAI_API_KEY, or the --base-url of its server") from None
        self.address, self.keys = endpoints.address_of(self._client.base_url), [self._client.api_key]

    def close(self) -> None:
        self._client.close()
