"""How acptree names itself to editors, agents and users."""

NAME = "acptree"
VERSION = "0.2.0"
LOGIN_FLAG = "--terminal-login"
