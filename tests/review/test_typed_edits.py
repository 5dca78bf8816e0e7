import pytest

from proxy.core.call import Call, identity_of
from proxy.core.edits import check_patch
from proxy.core.errors import BadInput
from proxy.core.signals.call_preview import blocked_call
from proxy.review.edit_fields import edit_fields, patch_from_form
from proxy.review.typed_edits import patch_from_options

CALL = {
    "amount": 7200,
    "zip": "01234",
    "rush": False,
    "to": {"name": "Ann", "city": "Oslo"},
    "items": [{"sku": "7", "n": 1}, {"sku": "8", "n": 2}],
    "a.b": 1,
}


@pytest.mark.parametrize(
    ("sets", "unsets", "patch"),
    [
        (["amount=5500", "zip=5500"], [], {"amount": 5500, "zip": "5500"}),
        (["amount=55.5", "rush=true", "zip="], [], {"amount": 55.5, "rush": True, "zip": ""}),
        (["to.city=a=b", "a.b=2"], ["to.name"], {"to": {"name": None, "city": "a=b"}, "a.b": 2}),
        (["items.1.sku=9"], ["items.0"], {"items": [{"sku": "9", "n": 2}]}),
        ([], ["items.0", "items.1"], {"items": []}),
        (['amount:="all"', "memo=hi", "max=3"], [], {"amount": "all", "memo": "hi", "max": 3}),
        (['to={"name": "Bo"}'], [], {"to": {"name": "Bo", "city": None}}),
        (["amount=7200"], [], {}),
    ],
)
def test_options_become_a_patch_that_keeps_types(sets, unsets, patch):
    assert patch_from_options(CALL, sets, unsets) == patch


@pytest.mark.parametrize(
    ("sets", "unsets", "said"),
    [
        (["amount"], [], "takes a path"),
        (["amount=5,500"], [], "must be a number"),
        (["amount=NaN"], [], "must be a number"),
        (["amount=true"], [], "must be a number"),
        (["rush=1"], [], "true or false"),
        (["amout=1"], [], "has `amount`"),
        (["items.2.n=1"], [], "no `2`"),
        (["amount.x=1"], [], "no `x`"),
        (["zip:=null"], [], "can't make it null"),
        (["zip:=abc"], [], "must be JSON"),
        ([], ["memo"], "no `memo`"),
    ],
)
def test_a_bad_option_is_named(sets, unsets, said):
    with pytest.raises(BadInput, match=said):
        patch_from_options(CALL, sets, unsets)


def test_a_patch_is_bounded_and_holds_no_mask():
    deep = {"a": 1}
    for _ in range(31):
        deep = {"a": deep}
    check_patch(deep, was_shown_whole=False)
    check_patch({"a": "[redacted]"}, was_shown_whole=True)
    for patch, said in (
        ({"a": deep}, "32 levels"),
        ({"a": "x" * 64_000}, "64,000 bytes"),
        ({"a": [1, "key=[redacted]"]}, "redacted or cut"),
        ({"a": [1, "… [5 more items]"]}, "redacted or cut"),
    ):
        with pytest.raises(BadInput, match=said):
            check_patch(patch, was_shown_whole=False)


def test_a_form_has_only_real_values_and_gives_only_changes():
    call = Call("pay", {"password": "hunter2!", "dos": "a\r\nb", "text": " a\n", "n": 1}, "")
    listed = blocked_call(call, identity_of(call))
    text, number = edit_fields(listed)
    assert (text.label, number.label) == ("text", "n")
    assert patch_from_form(listed, {text.name: " a\n", number.name: "1"}) is None
    assert patch_from_form(listed, {text.name: "", number.name: "2"}) == {"text": "", "n": 2}
