name: agentmesh
kind: platform
version: 0.2.0
description: Lets Hermes's conversations and cron jobs reach the agents and chats of a mesh.
