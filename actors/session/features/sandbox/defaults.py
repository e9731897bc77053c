"""What the sandbox hides, shows and lets through before any rule. A path is relative to the home folder."""

from acptree.protocol.trace.redact import KEY_PREFIX

KEYS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".local/share/kwalletd", ".pki", ".config/op"),
    *(".netrc", ".authinfo", ".git-credentials", ".config/git/credentials", ".cache/git/credential", ".Xauthority"),
    *(".config/gh", ".config/hub", ".config/glab-cli", ".config/github-copilot", ".config/sops", ".config/age"),
    *(
        ".aws",
        ".azure",
        ".config/gcloud",
        ".boto",
        ".s3cfg",
        ".oci",
        ".kube",
        ".docker",
        ".config/containers/auth.json",
    ),
    *(".config/doctl", ".config/hcloud", ".config/rclone", ".fly", ".config/.wrangler", ".config/netlify"),
    *(".local/share/com.vercel.cli", ".terraform.d/credentials.tfrc.json", ".terraformrc", ".vault-token"),
    *(".pulumi/credentials.json", ".config/helm", ".pgpass", ".my.cnf", ".mylogin.cnf", ".databrickscfg", ".kaggle"),
    *(".pypirc", ".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".local/share/python_keyring"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".config/composer/auth.json"),
    *(".nuget/NuGet", ".bundle/config", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium", ".config/vivaldi"),
    *(".config/BraveSoftware", ".config/microsoft-edge", ".config/opera", ".librewolf", ".zen", ".var/app"),
    *("snap/firefox", "snap/chromium", ".cache/mozilla", ".cache/google-chrome", ".cache/chromium"),
    *(".config/Code", ".config/Cursor", ".config/zed", ".config/opencode", ".config/acptree"),
    ".claude.json.backup",
    *(".bash_history", ".zsh_history", ".local/share/fish/fish_history", ".python_history", ".psql_history"),
    *("Library/Keychains", "Library/Cookies", "Library/Safari", "Library/Application Support/Firefox"),
    *(f"Library/Application Support/{name}" for name in ("Google", "BraveSoftware", "Microsoft Edge", "Arc", "Code")),
)
# What is in one of these folders is also looked for where its variable says.
MOVABLE = {".config": "XDG_CONFIG_HOME", ".cache": "XDG_CACHE_HOME", ".local/share": "XDG_DATA_HOME"}
MOVABLE |= {".cargo": "CARGO_HOME", ".gradle": "GRADLE_USER_HOME", ".cache/huggingface": "HF_HOME"}
# Each of these names a further place with keys.
KEY_VARIABLES = (
    *("GNUPGHOME", "GH_CONFIG_DIR", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "XAUTHORITY"),
    *("PGPASSFILE", "PASSWORD_STORE_DIR", "SSH_AUTH_SOCK"),
)
# Commands get these without their keys. Without the whole file, a private package would be asked of a public registry.
SETTINGS_WITH_KEYS = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".bunfig.toml", ".cargo/config.toml", ".condarc"),
    *(".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml"),
)
# Each of these names a further such file.
SETTINGS_VARIABLES = ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CONDARC")
_SECRET_WORD = r"(?:token|passw|secret|_auth\b|authident|extraheader|(?:smtp|\b)pass\b)\w*"
_IN_A_TABLE = rf"""\w*{_SECRET_WORD}[ \t]*=[ \t]*(?:"[^"\n]*"|'[^'\n]*')"""
# A line as most of them write it, a line as yarn does, and an entry of a TOML table that is written on one line.
SECRET_SETTING = (
    rf"(?im)^(?:[^=:\n]*(?::\d+/[^=:\n]*)?(?::_)?\w*){_SECRET_WORD}[ \t]*[=:].*$"
    rf'|^"?[^\s"=]*{_SECRET_WORD}"?[ \t]+[^\s=].*$'
    rf"|,[ \t]*{_IN_A_TABLE}|(?<=\{{)[ \t]*{_IN_A_TABLE}[ \t]*,?"
)

# These are words of a shell's. Commands get these files, and those that they read, without their secret variables.
PROFILES = (
    *("~/.profile", "~/.bash_profile", "~/.bash_login", "~/.bashrc", "~/.bash_aliases", "$BASH_ENV", "$ENV"),
    *(f"${{ZDOTDIR:-$HOME}}/{name}" for name in (".zshenv", ".zprofile", ".zshrc", ".zlogin")),
    *(f"${{XDG_CONFIG_HOME:-$HOME/.config}}/fish/{name}" for name in ("config.fish", "conf.d/*")),
)
SNAPSHOTS = "${CLAUDE_CONFIG_DIR:-$HOME/.claude}/shell-snapshots/*"

# What holds no key and no thread in an engine's folder, and is needed by the model or by its commands.
OF_AN_ENGINE = (
    *("AGENTS.md", "CLAUDE.md", "agents", "bin", "commands", "git", "npm", "plugins", "prompts", "rules", "skills"),
    "shell-snapshots",
)

# For the start of `NAME=value`. git takes settings from variables with `KEY` in their names.
SECRET_VARIABLE = (
    r"(?!GIT_CONFIG_KEY_\d+=)"
    r"(?i:[^=]*(?:(?:key|token|secret|credential|cookie)s?(?![a-z])|passw|passphrase|webhook)[^=]*="
    r"|(?:[^=]*[^a-z=])?(?:auth|pass|pat|dsn|headers)(?:[^a-z=][^=]*)?=|(?:\w+_)?(?:db|sql|mysql)_pwd=)"
    rf"|[^=]*={KEY_PREFIX}[\w.-]{{16}}"
    r"|(?:ACPTREE_(?:HOOK|DELEGATES|\w+_ARGS)|PI_ACP_\w+|ATOMIC_ACP_ATOMIC_ARGS)="
    r"|(?:CODEX_CONFIG|OPENCODE_CONFIG_CONTENT|BW_SESSION|OP_SESSION\w*)="
)

# Each with the variable that moves it.
CACHES = {
    ".cache": "XDG_CACHE_HOME",
    ".npm": "npm_config_cache",
    ".cargo": "CARGO_HOME",
    "go": "GOPATH",
    ".gradle": "GRADLE_USER_HOME",
    ".bun": "BUN_INSTALL",
    ".yarn/berry": "YARN_GLOBAL_FOLDER",
    ".local/share/pnpm": "PNPM_HOME",
    ".local/share/uv/python": "UV_PYTHON_INSTALL_DIR",
    ".nuget/packages": "NUGET_PACKAGES",
}
# The folder of a cache in which people keep their own projects, by the cache's variable.
SOURCES = {"GOPATH": "src"}
# Each of these names a further cache, if it is set.
CACHE_VARIABLES = (
    *("PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "CCACHE_DIR"),
    *("NODE_COMPILE_CACHE", "GOCACHE", "GOMODCACHE", "CARGO_TARGET_DIR", "PYTHONPYCACHEPREFIX", "HF_HOME"),
)

# The names, in lower case, of what ordinary tools make for themselves. They can be written although they are hidden.
GENERATED = r"""(?sx:
      node_modules | site-packages | __pycache__ | __pypackages__ | target | vendor | dist | build | \.?venv.*
    | \.(tox|nox|eggs|hypothesis|benchmarks|pixi|pdm-build|mesonpy-\w+|lock|ds_store|nyc_output|deps|libs|dirstamp)
    | \.(next|nuxt|output|svelte-kit|astro|angular|docusaurus|turbo|vite|expo|gradle|build|dart_tool|terraform)
    | \.ninja_\w+
    | \.[\w.-]*cache | \.coverage(\..*)? | \.(tmp|temp|nfs|\#).* | \..*\.(tmp|temp|lock|part|sw[a-p])
)"""

# The best-known of the protected names, for a back end that cannot judge each one.
WELL_KNOWN = (
    *(".envrc", ".vscode", ".zed", ".idea", ".claude", ".pi", ".atomic", ".agents", ".codex", ".mcp.json", ".husky"),
    *(".pre-commit-config.yaml", ".dir-locals.el", ".nvim.lua", ".exrc", "mise.toml", ".mise.toml", "lefthook.yml"),
    *(".git/**/config", ".git/**/config.worktree", ".git/**/commondir", ".git/**/hooks"),
)
# An active virtual environment puts a writable folder on PATH. acptree, engines and prompts run these by their names.
RUN_BY_NAME = ("git", "git-lfs", "sh", "bash", "zsh", "env", "node", "npm", "rg", "fd", "ssh", "sudo", "ls", "ps")

REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "repo.anaconda.com"),
    *("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "jsr.io", "npm.jsr.io"),
    *("crates.io", "index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org"),
    *("rubygems.org", "index.rubygems.org", "repo.packagist.org", "api.nuget.org", "repo.hex.pm", "pub.dev"),
    *("repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "hackage.haskell.org"),
)
