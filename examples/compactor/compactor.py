"""A minimal compactor. It asks no model: it keeps the user's key requests and the newest steps."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from longhaul.compactor.v1 import compactor_pb2 as api
from longhaul.transcript.v1 import transcript_pb2 as log

MAX_MESSAGE_BYTES = 64 << 20
BYTES_PER_TOKEN = 3
IMAGE_TOKENS = 1600
MIN_ROOM = 1500
# The caller weighs our sizes by what the provider reports, at most by this much.
MAX_SCALE = 4


def count(*texts: str) -> int:
    return 6 + sum(len(text.encode()) for text in texts) // BYTES_PER_TOKEN


def size(message: log.Message) -> int:
    calls = [call.name + call.arguments for call in message.tool_calls]
    reasoning = [block.text for block in message.reasoning]
    return count(message.text, *calls, *reasoning) + IMAGE_TOKENS * len(message.images)


def measure(request: api.MeasureRequest, _: grpc.ServicerContext) -> api.MeasureResponse:
    response = api.MeasureResponse(tokens=map(size, request.messages))
    if request.HasField("settings"):
        tools = [tool.name + tool.description + tool.parameters for tool in request.settings.tools]
        response.prefix_tokens = count(request.settings.system_prompt, *tools)
    return response


def budget_for(settings: log.Settings, call: grpc.ServicerContext) -> log.Budget:
    window, prefix = settings.model.context_window, settings.prefix_tokens
    threshold = window * 4 // 5
    room = threshold - prefix
    if room < MIN_ROOM:
        problem = f"the window has {window} tokens, and the system prompt and tools take {prefix}"
        call.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
    return log.Budget(
        window=window,
        limit=window * 7 // 8,
        threshold=threshold,
        start=threshold,
        retained=room // 2,
        result=min(room // 8, 8000),
        step_results=room // 3,
        user_message=room // 2,
        summary=room // 10,
        min_saving=room // 4,
    )


def get_budget(request: api.GetBudgetRequest, call: grpc.ServicerContext) -> api.GetBudgetResponse:
    return api.GetBudgetResponse(budget=budget_for(request.settings, call))


def newest_steps(context: log.Context, room: int) -> list[log.Message]:
    """The newest messages that fit. They never start with a result, which would lose its call."""
    kept: list[log.Message] = []
    for message in reversed(context.messages):
        room -= message.tokens
        # A message that an earlier compaction kept may be a replacement, which would have to be repeated.
        if room < 0 or message.number <= context.compaction.seen_through:
            break
        kept.insert(0, message)
    while kept and kept[0].role == log.ROLE_TOOL:
        kept.pop(0)
    return kept


def key_requests(context: log.Context) -> list[log.UserWords]:
    """The first request, the newest, and the one that the newest steers."""
    requests = [entry for entry in context.compaction.checkpoint.user_words if not entry.pinned and not entry.question]
    requests += [
        log.UserWords(number=message.number, text=message.text, steers=message.steers)
        for message in context.messages
        if message.role == log.ROLE_USER and message.origin == log.ORIGIN_UNSPECIFIED
    ]
    by_number = {entry.number: entry for entry in requests}
    wanted = {requests[0].number, requests[-1].number, requests[-1].steers} if requests else set()
    return [by_number[number] for number in sorted(wanted & by_number.keys())]


def compact(request: api.CompactRequest, call: grpc.ServicerContext) -> Iterator[api.CompactResponse]:
    context = request.context
    if not context.messages and not context.HasField("compaction"):
        yield api.CompactResponse(skipped="there are no messages")
        return
    room = budget_for(context.settings, call).limit // MAX_SCALE - context.settings.prefix_tokens
    kept = [message.number for message in newest_steps(context, room // 2)]
    requests = key_requests(context)
    for entry in requests:
        start = entry.text.encode()[: max(room // 8, 40) * BYTES_PER_TOKEN].decode(errors="ignore")
        entry.shortened |= start != entry.text
        entry.text = start
    text = "Earlier messages were set aside; history_search finds them. The user wrote:"
    text += "".join(f"\n\n[{entry.number}] {entry.text}" for entry in requests)
    numbers = [message.number for message in context.messages]
    yield api.CompactResponse(
        compaction=log.Compaction(
            trigger=request.trigger,
            strategy=log.STRATEGY_DIGEST,
            follows=context.compaction.number,
            seen_through=max([context.compaction.seen_through, *numbers]),
            covered=sorted(set(numbers) - set(kept)),
            kept=[log.Kept(number=number) for number in kept],
            checkpoint=log.Checkpoint(user_words=requests),
            rendered=log.Message(role=log.ROLE_USER, origin=log.ORIGIN_NOTICE, text=text, tokens=count(text)),
        )
    )


def main() -> None:
    if len(sys.argv) != 2 or not sys.argv[1].startswith("unix:"):
        sys.exit("usage: compactor.py unix:PATH")
    service = grpc.method_handlers_generic_handler(
        "longhaul.compactor.v1.CompactorService",
        {
            "Measure": grpc.unary_unary_rpc_method_handler(
                measure, api.MeasureRequest.FromString, api.MeasureResponse.SerializeToString
            ),
            "GetBudget": grpc.unary_unary_rpc_method_handler(
                get_budget, api.GetBudgetRequest.FromString, api.GetBudgetResponse.SerializeToString
            ),
            "Compact": grpc.unary_stream_rpc_method_handler(
                compact, api.CompactRequest.FromString, api.CompactResponse.SerializeToString
            ),
        },
    )
    server = grpc.server(
        ThreadPoolExecutor(), [service], options=[("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
    )
    server.add_insecure_port(sys.argv[1])
    server.start()
    print("listening on", sys.argv[1], flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
