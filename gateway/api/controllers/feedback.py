"""An application's feedback on its runs."""

from litestar import Controller, put

from gateway.api.call import Call
from gateway.api.shapes import FABRIC, Body, Id
from learning.evidence.feedback import Feedback, FeedbackReceipt, give_feedback
from ledger.clock import now_ms

# The longest feedback, with every character written as a pair of escapes.
MAX_FEEDBACK_BYTES = 512 * 1024


class RunFeedback(Controller):
    path = FABRIC + "/endpoints/{endpoint_id:str}/runs/{run_id:str}/feedback"

    @put(takes_gateway_key=True, takes_content=True, request_max_body_size=MAX_FEEDBACK_BYTES)
    async def give_feedback(
        self, request: Call, org_id: Id, endpoint_id: Id, run_id: Id, data: Body[Feedback]
    ) -> FeedbackReceipt:
        """Set a run's score, comment and corrected answer, as soon as you have its reply.

        The bearer token is the endpoint's gateway key, or a token with `learning:ingest`.
        """
        keys = request.keyring.master_keys()
        return await request.installation.database.write(
            give_feedback, request.user, keys, org_id, endpoint_id, run_id, data, now_ms()
        )
