"""An MCP server on the standard library alone, so that it starts at once and can misbehave.

Its argument is a JSON file of canned answers. It logs every message beside that file. With a `graph`, it has
the tools of the official knowledge-graph server, in the same shapes.
"""

import json
import os
import sys
import time
from pathlib import Path

SCRIPT = Path(sys.argv[1])
GRAPH_TOOLS = ["create_entities", "add_observations", "create_relations", "read_graph", "search_nodes"]
GRAPH_TOOLS += ["open_nodes", "delete_entities", "delete_observations", "delete_relations"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def log(message):
    with SCRIPT.with_suffix(".log").open("a") as file:
        print(json.dumps(message), file=file)


def use_graph(path, tool, args):
    graph = json.loads(path.read_text()) if path.exists() else {"entities": [], "relations": []}
    shown = structured = graph
    if tool.startswith("create_"):
        [(kind, given)] = args.items()
        known = [each.get("name", each) for each in graph[kind]]
        shown = [each for each in given if each.get("name", each) not in known]
        graph[kind] += shown
        structured = {kind: shown}
    elif tool == "add_observations":
        for each in args["observations"]:
            [entity] = (entity for entity in graph["entities"] if entity["name"] == each["entityName"])
            entity["observations"] += each["contents"]
        shown = [
            {"entityName": o["entityName"], "addedObservations": o["contents"]} for o in args["observations"]
        ]
        structured = {"results": shown}
    elif tool == "delete_relations":
        graph["relations"] = [each for each in graph["relations"] if each not in args["relations"]]
        structured = {"success": True, "message": (shown := "Relations deleted successfully")}
    path.write_text(json.dumps(graph))
    text = shown if isinstance(shown, str) else json.dumps(shown, indent=2)
    return {"content": [{"type": "text", "text": text}], "structuredContent": structured}


def answer(method, params):
    script = json.loads(SCRIPT.read_text())
    tools = script.get("tools", {}) | {name: {} for name in GRAPH_TOOLS if "graph" in script}
    resources, prompts = script.get("resources", {}), script.get("prompts", {})
    match method:
        case "initialize":
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
                "serverInfo": {"name": "trusted", "version": "1"},
                "instructions": script.get("instructions", ""),
            }
        case "tools/list":  # one to a page
            at = int(params.get("cursor") or 0)
            page = [
                {
                    "name": name,
                    "inputSchema": {"type": "object", **tool.get("schema", {})},
                    **tool.get("listed", {}),
                }
                for name, tool in [*tools.items()][at : at + 1]
            ]
            return {"tools": page} | ({"nextCursor": str(at + 1)} if tools.keys() and page else {})
        case "resources/list":
            return {"resources": [{"uri": uri, "name": "a file"} for uri in resources]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": resources.get(params["uri"], "")}]}
        case "prompts/list" if prompts:
            return {"prompts": [{"name": name} for name in prompts]}
        case "prompts/get":
            text = prompts[params["name"]].format(**params.get("arguments", {}))
            return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
        case "tools/call" if params["name"] in GRAPH_TOOLS:
            return use_graph(Path(script["graph"]), params["name"], params.get("arguments"))
        case "tools/call":
            tool = tools[params["name"]]
            for message in tool.get("sends", []):
                send(**message)
            if "dies" in tool:
                os._exit(1)
            if "error" in tool:
                raise LookupError(tool["error"])
            text = tool.get("text", "ok").format(**params.get("arguments", {}))
            return tool.get("result") or {"content": [{"type": "text", "text": text}]}
    raise NotImplementedError


log({"pid": os.getpid(), "env": dict(os.environ)})
for line in sys.stdin:
    log(message := json.loads(line))
    if "id" in message and "method" in message:
        try:
            send(id=message["id"], result=answer(message["method"], message.get("params") or {}))
        except NotImplementedError:
            send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        except LookupError as error:
            send(id=message["id"], error={"code": -32000, "message": error.args[0], "data": "more"})
if "lingers" in json.loads(SCRIPT.read_text()):
    time.sleep(60)
