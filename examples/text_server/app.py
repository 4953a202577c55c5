"""The web worker. It only tokenizes, and passes on the steps of the published graph."""

import json
import os
from collections.abc import AsyncIterator

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from transformers import AutoConfig, AutoTokenizer

import daglane

MODEL = os.environ.get("MODEL", "distilbert/distilgpt2")

tokenizer, longest = (
    AutoTokenizer.from_pretrained(MODEL),
    AutoConfig.from_pretrained(MODEL).n_positions,
)
daglane.init("default")
graph = daglane.get_graph("gpt2")
app = FastAPI()


async def generate(prompt: str, limit: int = 32) -> StreamingResponse:
    """One server-sent event for each token. If the browser goes away, the request ends."""
    tokens = tokenizer.encode(prompt)
    if not tokens or not 0 < limit <= longest - len(tokens):
        raise HTTPException(
            422, f"Give a prompt and a limit that come to at most {longest} tokens."
        )

    async def events() -> AsyncIterator[str]:
        with graph.stream(tokens=tokens, limit=limit) as stream:
            async for [token] in stream:
                yield f"data: {json.dumps({'token': token, 'text': tokenizer.decode(token)})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


app.add_api_route("/generate", generate)
