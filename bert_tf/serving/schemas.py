"""The bodies of requests and of answers. They check requests, and make the OpenAPI schema."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bert_tf.base.errors import UserError
from bert_tf.inference.document_index import USUAL_ANSWERS, USUAL_HITS
from bert_tf.inference.open_answers import DocumentAnswer, PassageHit


class FieldError(UserError):
    """A refusal for which one field of the body is to blame."""

    def __init__(self, message: str, field: str | None) -> None:
        super().__init__(message)
        self.field = field


class Body(BaseModel):
    """A request's body. Each field's description says what it must be, and so ends its error."""

    model_config = ConfigDict(strict=True)

    @classmethod
    def of(cls, content: Any) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            name = next(map(str, error.errors()[0]["loc"]), None)
        if field := cls.model_fields.get(name or ""):
            raise FieldError(f"{name} must be {field.description}", name)
        wrong = "must be a JSON object" if name is None else f"has a field {name!r}"
        raise FieldError(f"The body {wrong}. It may have {', '.join(cls.model_fields)}.", name)


# OpenAI's API. Its other fields, such as `user`, are accepted and have no effect.


class EmbeddingRequest(Body):
    input: str | list[str] = Field(
        description="a text or a list of texts. Token ids are not taken."
    )
    model: str | None = Field(None, description="a name. Any will do.")
    encoding_format: Literal["float", "base64", ""] | None = Field(
        None, description="float or base64."
    )
    dimensions: int | None = Field(
        None, strict=False, description="the size of the model's vectors."
    )


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str
    truncated: bool


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class Embeddings(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: Usage


class Model(BaseModel):
    object: Literal["model"]
    id: str
    created: int
    owned_by: str


class Models(BaseModel):
    object: Literal["list"]
    data: list[Model]


class Reason(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class Error(BaseModel):
    """FastAPI's clients read `detail`, and OpenAI's read `error`."""

    detail: str
    error: Reason


# The layout that Cohere and Jina share.


class RerankRequest(Body):
    query: str = Field(description="a text.")
    documents: list[str | dict[str, Any]] = Field(
        description="a list of texts, or of objects that have a text."
    )
    model: str | None = Field(None, description="a name. Any will do.")
    top_n: int | None = Field(None, ge=1, description="a whole number above 0.")
    return_documents: bool | None = Field(None, description="true or false.")
    rank_fields: list[Literal["text"]] | None = Field(None, description='["text"], or left out.')
    label: str | None = Field(None, description="the label that means relevant.")


class RankedDocument(BaseModel):
    index: int
    relevance_score: float
    truncated: bool
    document: dict[str, Any] | None = None


class Ranking(BaseModel):
    model: str
    results: list[RankedDocument]
    usage: Usage


# An index.


class IndexRequest(Body):
    model_config = ConfigDict(extra="forbid")

    where: dict[str, Any] | str | None = Field(None, description="a filter on documents' fields.")
    mode: str | None = Field(None, description="hybrid, keyword or vector.")
    top_k: int = Field(USUAL_HITS, ge=1, description="a whole number above 0.")


class SearchRequest(IndexRequest):
    query: str = Field(description="a text.")


class AskRequest(IndexRequest):
    question: str = Field(description="a text.")
    top_k: int = Field(USUAL_ANSWERS, ge=1, description="a whole number above 0.")
    min_score: float | None = Field(None, ge=0, le=1, description="a number from 0 to 1.")


class Hits(BaseModel):
    hits: list[PassageHit]


class Answers(BaseModel):
    answers: list[DocumentAnswer]


class Health(BaseModel):
    status: Literal["ok", "overloaded"]
    task: str
    fields: list[str]
    queued: int
    needs_key: bool
