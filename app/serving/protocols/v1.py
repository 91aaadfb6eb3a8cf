"""KServe v1: the native request with `instances` for `rows`, and the native answer."""

from pydantic import Field

from app.pipeline.batch import Batch
from app.pipeline.rows import RawRows
from app.serving.number_arrays import PLACEHOLDER
from app.serving.protocols import native, v2_request
from app.serving.protocols.call import Call, Protocol
from app.serving.schemas import PredictRequest
from app.tables.request_data import Row


class InstancesRequest(PredictRequest):
    rows: list[Row] = Field(min_length=1, alias="instances")


_INSTANCES = native.RequestParser(InstancesRequest)


def _read(call: Call) -> tuple[PredictRequest, Batch, RawRows]:
    if call.json_length is None:
        return _INSTANCES.read(call)
    # The kserve client, left on its defaults, sends its binary tensors to this route too.
    request, batch, sent = v2_request.read(call)
    options = PredictRequest.model_construct(
        rows=PLACEHOLDER,
        threshold=request.options.threshold,
        ids=request.row_ids(call, sent),
        times=request.options.times,
    )
    return options, batch, sent


predict = Protocol(_read, native.reply)
