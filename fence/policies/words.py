"""The English that the suggester knows. A word that is not here leads to a question."""

import re


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Verbs.
READS = _set("""
    browse check compare convert count describe diff explain fetch find get inspect list lookup
    query read retrieve search show status summarize view""")
ADDS = _set("add append create insert")
SENDS = _set("comment forward invite message navigate notify post publish reply send share visit")
DESTROYS = _set("""
    abort archive ban cancel clear delete destroy disable discard drop erase expunge kick kill purge
    remove reset revert revoke terminate trash truncate uninstall wipe""")
SPENDS = _set("book buy charge donate order pay purchase refund rent reserve sell subscribe trade")
SPENDS |= _set("transfer withdraw")
ALTERS = _set("""
    change edit mark merge modify move overwrite patch put rename replace reschedule save set
    toggle update upload upsert write""")
RUNS = _set("""
    apply approve call deploy eval evaluate exec execute install invoke push run start trigger""")
VERBS = READS | ADDS | SENDS | DESTROYS | SPENDS | ALTERS | RUNS
# After a verb that reads, these are what is read, as in get_order.
ALSO_NOUNS = _set("""
    archive book call change charge comment invite merge message order patch post purchase refund
    rent reply run set share trade transfer trash trigger""")
JOINS = _set("and or then")
PREPOSITIONS = _set("by for from in of on to with")

# What a method is about.
MONEY = _set("bid booking invoice money payment payout reservation subscription transaction")
MONEY |= SPENDS - {"book"}
SECRETS = _set("credential env key passphrase password secret token")
ACCESS = SECRETS | _set("""
    access admin collaborator cron filter forwarding grant hook job permission policy role rule
    webhook workflow""")
MESSAGES = _set("comment email issue mail message post reply review sms tweet")
FILES = _set("dir directory file filename filepath folder path")
# Whose lists are the owner's own. Only an address book is so when it is searched.
ADDRESS_BOOKS = _set("beneficiary contact payee")
LISTED_PEOPLE = ADDRESS_BOOKS | _set("colleague member user")
LISTED_PLACES = _set("channel room team")

# What an argument is.
PEOPLE = LISTED_PEOPLE | _set("""
    account address assignee attendee bcc cc destination email guest iban invitee participant phone
    receiver recipient reviewer to username wallet""")
PLACES = LISTED_PLACES | _set("""
    bucket chat conversation group org organization owner parent project queue repo repository
    topic workspace""")
LINKS = _set("callback domain endpoint host hostname href link uri url webhook website")
AMOUNTS = _set("amount cent cost fee price")
CODE = _set("cmd command expression function javascript script shell sql")
ATTACHMENTS = _set("attachment")
IDS = _set("id key number uuid")
LABELS = IDS | _set("list name")  # They leave it to the word before, as in user_name.
MARKS = _set("""
    base branch cursor date day end hash head mailbox ref reference sha start time timestamp
    ts""")  # Not prose.
IDENTIFYING = IDS | _set("address email handle iban login name phone username")

_KNOWN = VERBS | MONEY | ACCESS | MESSAGES | FILES | PEOPLE | PLACES | LINKS | AMOUNTS | CODE
_KNOWN |= ATTACHMENTS | LABELS | MARKS
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words_of(text: str) -> list[str]:
    """In lower case, and a known one without its -s: "listURLs" is list and url."""
    return [_stem(each.lower()) for each in _WORD.findall(text)]


def _stem(word: str) -> str:
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word))
    return next((each for each in forms if each in _KNOWN), word)
