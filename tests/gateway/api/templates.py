"""Bodies with blanks for the ids that the `furnish` fixture gives."""

CONFIG = {
    "schema": "dharma.learning-policy/v1",
    "name": "Support",
    "managedAgentId": None,
    "endpointId": "{endpointId}",
    "evaluationContractId": "{contractId}",
    "evidencePolicyId": "{evidencePolicyId}",
    "generationBindingId": "{bindingId}",
    "evaluationBindingId": "{bindingId}",
    "batchSize": 100,
    "promotionMode": "automatic_gated",
    "dailyCapMicrousd": 1_000_000,
    "monthlyCapMicrousd": 10_000_000,
    "state": "enabled",
}


def fill(value, ids):
    if isinstance(value, dict):
        return {name: fill(each, ids) for name, each in value.items()}
    if isinstance(value, list):
        return [fill(each, ids) for each in value]
    return value.format(**ids) if isinstance(value, str) else value
