"""Routes for the cluster and its topics."""

from aiohttp import web

from cordwood.controller.topics import NewTopic, check_name
from cordwood.http.bodies import Fields, error_fields, read_fields, reply
from cordwood.http.context import LISTENER, principal_of, service_of
from cordwood.http.fields import partitions_in
from cordwood.http.settings import setting_texts
from cordwood.service.topics import TopicDescription
from cordwood_client.errors import CordwoodError, InvalidRequest
from cordwood_client.version import VERSION

routes = web.RouteTableDef()


@routes.get("/v1/health")
async def health(request: web.Request) -> web.Response:
    service = service_of(request)
    about = {"node_id": service.config.node_id, "version": VERSION, "uptime_ms": service.uptime_ms}
    return reply(request, {"status": "ok", **about})


@routes.get("/v1/ready")
async def ready(request: web.Request) -> web.Response:
    (service := service_of(request)).require_ready()
    return reply(request, {"status": "ready", "node_id": service.config.node_id})


@routes.post("/v1/metadata")
async def metadata(request: web.Request) -> web.Response:
    topics, principal = service_of(request).topics, principal_of(request)
    fields = await read_fields(request, "topics", "auto_create")
    names, auto_create = fields.list_of("topics", str), fields.get("auto_create", bool, False)
    described = [_topic(each) for each in topics.all(principal)] if names is None else []
    async for name in service_of(request).yielding(names or ()):
        try:
            described.append(_topic(await topics.describe(principal, name, auto_create=auto_create)))
        except CordwoodError as error:
            described.append({"name": name, **error_fields(error)})
    cluster = topics.cluster(request.app[LISTENER])
    brokers = [
        {"id": node_id, "rack": cluster.racks[node_id], **address._asdict()}
        for node_id, address in cluster.brokers.items()
    ]
    named = {name: value for name, value in cluster._asdict().items() if name != "racks"}
    return reply(request, {**named, "brokers": brokers, "topics": described})


@routes.get("/v1/topics")
async def list_topics(request: web.Request) -> web.Response:
    return reply(
        request, {"topics": [_topic(each) for each in service_of(request).topics.all(principal_of(request))]}
    )


@routes.post("/v1/topics")
async def create_topic(request: web.Request) -> web.Response:
    topics = service_of(request).topics
    fields = await read_fields(
        request, "name", "partitions", "replication_factor", "assignment", "config", "validate_only"
    )
    wanted = NewTopic(
        fields.get("name", str),
        fields.number("partitions", -1),
        fields.number("replication_factor", -1),
        _assignment(fields),
        setting_texts(fields, "config"),
    )
    created = await topics.create(
        principal_of(request), wanted, validate_only=fields.get("validate_only", bool, False)
    )
    return reply(request, {**_topic(topics.description_of(created.topic)), "warnings": created.warnings}, 201)


@routes.get("/v1/topics/{topic}")
async def describe_topic(request: web.Request) -> web.Response:
    return reply(
        request,
        _topic(await service_of(request).topics.describe(principal_of(request), request.match_info["topic"])),
    )


@routes.delete("/v1/topics/{topic}")
async def delete_topic(request: web.Request) -> web.Response:
    await service_of(request).topics.delete(principal_of(request), request.match_info["topic"])
    return reply(request, {})


@routes.post("/v1/topics/{topic}/partitions")
async def add_partitions(request: web.Request) -> web.Response:
    topics, name = service_of(request).topics, request.match_info["topic"]
    fields = await read_fields(request, "count", "assignment", "validate_only")
    validate_only = fields.get("validate_only", bool, False)
    await topics.add_partitions(
        principal_of(request), name, fields.number("count"), _assignment(fields), validate_only=validate_only
    )
    return reply(request, _topic(await topics.describe(principal_of(request), name)))


@routes.get("/v1/log-dirs")
async def log_dirs(request: web.Request) -> web.Response:
    service = service_of(request)
    sizes = [
        {"topic": topic, "partition": index, "size": size}
        for topic, index, size in await service.topics.log_sizes(principal_of(request))
    ]
    disk, set_aside = await service.topics.log_dir(principal_of(request))
    return reply(
        request,
        {
            "node_id": service.config.node_id,
            "log_dir": str(service.log_dir),
            "partitions": sizes,
            **disk._asdict(),
            "set_aside": [
                {"path": str(each.path), "topic": each.topic, "size": each.size_bytes} for each in set_aside
            ],
        },
    )


def _assignment(fields: Fields) -> list[list[int]] | None:
    assignment = fields.list_of("assignment", list)
    if any(type(node) is not int for replicas in assignment or () for node in replicas):
        raise InvalidRequest("The field 'assignment' must hold a list of broker ids for each partition.")
    return assignment


def _topic(description: TopicDescription) -> dict[str, object]:
    topic = description.topic
    partitions = [
        {
            "partition": index,
            "leader": state.leader,
            "leader_epoch": state.epoch,
            "replicas": state.replicas,
            "isr": state.isr,
            "eligible": state.eligible,
        }
        for index, state in enumerate(description.partitions)
    ]
    return {"name": topic.name, "id": topic.id, "internal": topic.internal, "partitions": partitions}


@routes.post("/v1/elections")
async def elect_leaders(request: web.Request) -> web.Response:
    fields = await read_fields(request, "partitions", "unclean", "leader")
    unclean, leader = fields.get("unclean", bool, False), fields.get("leader", int, None)
    if unclean and leader is not None:
        raise InvalidRequest("Only a replica that is in sync can be named as leader. Leave out unclean.")
    named = None if fields.values.get("partitions") is None else partitions_in(fields)
    for topic, _ in named or ():
        check_name(topic)
    outcomes = await service_of(request).topics.elect(
        principal_of(request), named, unclean=unclean, leader=leader
    )
    partitions = [
        {"topic": topic, "partition": index, **(error_fields(error) if error else {})}
        for (topic, index), error in outcomes.items()
    ]
    return reply(request, {"partitions": partitions})
