"""Models as people write them in pydantic, sent by each official client and checked by pydantic itself."""

import datetime
import decimal
import enum
import pathlib
import uuid
from typing import Annotated, Literal

import anthropic
import ollama
import openai
import pytest
from pydantic import BaseModel, Field
from serving import KEY


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


Word = Annotated[str, Field(max_length=12)]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    name: Word | None


class Everyday(BaseModel):
    colour: Colour
    born: datetime.date
    id: uuid.UUID
    pets: list[Cat | Dog] = Field(min_length=1, max_length=2)


class Sets(BaseModel):
    tags: set[Word] = Field(min_length=2, max_length=3)
    colours: set[Colour] = Field(min_length=2)


class Files(BaseModel):
    path: pathlib.Path


class Multiples(BaseModel):
    half: float = Field(multiple_of=0.5, gt=0, le=10)
    thousands: int = Field(multiple_of=1000, gt=0, le=1_000_000)


class Money(BaseModel):
    price: decimal.Decimal = Field(max_digits=6, decimal_places=2)  # its pattern opens with a look-ahead


def ask_chat(url, model, messages):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        reply = client.chat.completions.parse(
            model="any", messages=messages, response_format=model, temperature=0, max_tokens=300
        )
    return reply.choices[0].message.parsed


def ask_responses(url, model, messages):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        reply = client.responses.parse(
            model="any", input=messages, text_format=model, temperature=0, max_output_tokens=300
        )
    return reply.output_parsed


def ask_anthropic(url, model, messages):
    output = {"format": {"type": "json_schema", "schema": model.model_json_schema()}}
    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as client:
        reply = client.messages.create(
            model="any", messages=messages, output_config=output, max_tokens=300, extra_body={"temperature": 0}
        )
    return model.model_validate_json(reply.content[0].text)


def ask_ollama(url, model, messages):
    with ollama.Client(url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client:
        options = {"temperature": 0, "num_predict": 300}
        reply = client.chat("any", messages, format=model.model_json_schema(), options=options)
    return model.model_validate_json(reply.message.content)


@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_anthropic, ask_ollama])
@pytest.mark.parametrize("model", [Everyday, Sets, Files, Multiples, Money])
def test_pydantic_accepts_the_reply(real_server, model, ask):
    messages = [{"role": "user", "content": f"Give a short example in JSON of: {', '.join(model.model_fields)}."}]
    assert isinstance(ask(real_server.url, model, messages), model)
