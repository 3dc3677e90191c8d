"""Credentials known by their shape, from each provider's published prefix and alphabet.

Lengths are lower bounds where a provider has changed them before. The patterns are RE2's.
"""

_WORD = "[A-Za-z0-9]"
_SAFE = "[A-Za-z0-9_-]"

# Each starts at the edge of a word, and all of it goes.
TOKENS = (
    # Cloud
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",  # AWS access key id
    r"ABSK[A-Za-z0-9+/]{60,}={0,2}",  # Amazon Bedrock
    rf"AIza{_SAFE}{{35,}}",  # Google API key
    rf"ya29\.(?:[a-z]\.)?{_SAFE}{{20,}}",  # Google access token
    rf"GOCSPX-{_SAFE}{{20,}}",  # Google client secret
    r"[A-Za-z0-9_.~]{3}[78]Q~[A-Za-z0-9_.~-]{31,34}",  # Microsoft Entra client secret
    r"do[opr]_v1_[a-f0-9]{64}",  # DigitalOcean
    rf"hv[sbr]\.{_SAFE}{{24,}}",  # Vault
    r"dapi[a-f0-9]{32}(?:-[0-9])?",  # Databricks
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    # Model providers
    rf"sk-(?:ant|proj|svcacct|admin|or-v1)-{_SAFE}{{20,}}",  # Anthropic, OpenAI, OpenRouter
    rf"sk-{_WORD}{{20,}}{_SAFE}*",  # older OpenAI keys, and the many providers that copy them
    rf"(?:hf|gsk|r8)_{_WORD}{{30,}}",  # Hugging Face, Groq, Replicate
    rf"(?:xai|pplx)-{_WORD}{{40,}}",
    rf"(?:nvapi-|pcsk_){_SAFE}{{40,}}",  # NVIDIA, Pinecone
    r"lsv2_(?:pt|sk)_[a-f0-9]{32}_[a-f0-9]{10}",  # LangSmith
    # Code hosts and package indexes
    rf"gh[pousr]_{_WORD}{{30,}}",
    r"github_pat_[A-Za-z0-9_]{36,}",
    rf"gl(?:pat|dt|rt|ptt|cbt|oas|ft|imt|agent|soat)-{_SAFE}{{20,}}(?:\.[0-9a-z]{{2}}\.[0-9a-z]{{9}})?",
    r"(?:ATATT|ATCTT|ATBB)[A-Za-z0-9_=-]{28,}",  # Atlassian, Bitbucket
    rf"npm_{_WORD}{{36,}}",
    rf"pypi-Ag{_SAFE}{{48,}}",
    rf"dckr_[po]at_{_SAFE}{{24,}}",
    # Payments
    rf"[sr]k_(?:live|test|org)_{_WORD}{{16,}}",  # Stripe; its pk_ keys are public
    r"whsec_[A-Za-z0-9+/]{24,}={0,2}",
    rf"sq0(?:atp|csp)-{_SAFE}{{22,}}",  # Square
    r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",  # Shopify
    r"access_token\$(?:production|sandbox)\$[a-z0-9]{16}\$[a-f0-9]{32}",  # Braintree
    # Chat and mail
    r"(?:xoxe\.)?(?:xox[abeoprs]|xapp)-[0-9][A-Za-z0-9-]{9,}",  # Slack
    rf"[MNO]{_SAFE}{{23,25}}\.{_SAFE}{{6}}\.{_SAFE}{{27,}}",  # Discord
    r"SK[a-f0-9]{32}\b",  # Twilio
    rf"SG\.{_SAFE}{{22}}\.{_SAFE}{{43,}}",  # SendGrid
    # JWTs, signed or encrypted
    rf"eyJ{_SAFE}{{7,}}\.{_SAFE}*\.{_SAFE}*(?:\.{_SAFE}+\.{_SAFE}+)?",
)

# Only the group goes.
TOKENS_IN_CONTEXT = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/]{20,})",
    rf"discord(?:app)?\.com/api/webhooks/[0-9]+/({_SAFE}{{30,}})",
    rf"([0-9]{{8,10}}:AA{_SAFE}{{32,}})",  # Telegram
    r"""[A-Z0-9]_KEY[ "']*[=:][ "']*([A-Za-z0-9]{32,})""",  # AZURE_OPENAI_KEY=
    r"(?i)[?&;](?:sig|x-amz-signature|x-goog-signature)=([A-Za-z0-9%+/=]{20,})",  # signed URLs
)
