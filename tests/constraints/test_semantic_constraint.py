import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from salf_async.constraints.semantic_constraint import check_local_rules, check_rewrite

CASE_LINES = (Path(__file__).parents[1] / "cases/gate.jsonl").read_text("utf-8").splitlines()

EQUAL_NUMBER_PAIRS = [
    ("twenty-five people", "25 people"),
    ("a hundred and two boats", "102 boats"),
    ("two million five hundred thousand", "2.5 million"),
    ("one point two million", "1,200,000"),
    ("half a million", "500,000"),
    ("one and a half million", "1.5 million"),
    ("two dozen eggs", "24 eggs"),
    ("a dozen eggs", "twelve eggs"),
    ("$5bn", "5 billion dollars"),
    ("10k fans", "ten thousand fans"),
    ("a 5m wall", "a five-metre wall"),
    ("2 to 3 million", "2 million to 3 million"),
    ("a four-year-old", "a child of 4"),
    ("the 3rd time", "the third time"),
    ("two thirds", "2/3"),
    ("50% of them", "half of them"),
    ("3.50 euros", "3.5 euros"),
    ("at 16:30", "at 4:30 PM"),
    ("at 4 o'clock", "at 4pm"),
    ("on 2031-08-05", "on Aug. 5, 2031"),
    ("two schools", "both schools"),
    ("1 person left", "a person left"),
    ("one-third of it", "a third of it"),
    ("等了一个半小时", "等了1.5小时"),
    ("no one came", "nobody came"),
    ("wait a second", "wait a moment"),
    ("Ann and Bo left", "the two left"),
    ("it&#39;s late @orlop24 https://t.example/9", "it's late"),
    ("两万五千人", "2.5万人"),
    ("3万5千元", "35000元"),
    ("两千多万元", "2000余万元"),
    ("1.5万亿元", "15000亿元"),
    ("三点五亿元", "3.5亿元"),
    ("百分之三十的人", "30%的人"),
    ("三成的人", "30%的人"),
    ("二〇三一年八月五日", "2031.8.5"),
    ("下午四点半开门", "16:30开门"),
    ("三四个人", "3到4个人"),
    ("重５千克的鱼", "重五公斤的鱼"),
    ("大家十分高兴，千万别一起去", "大家非常高兴，切勿结伴前往"),
    ("万一下雨就一直等", "如果下雨就持续等待"),
    ("①4岁时获救 via@岚川2号 #iOS14.0.1#", "四岁时获救"),
    ("@岚川日报称有30人受伤", "岚川日报称有30人受伤"),
    ("停工半年", "停工六个月"),
    ("every quarter", "every three months"),
    ("It meets quarterly", "It meets every 3 months"),
    ("每季度检查", "每三个月检查"),
    ("closed for half a year", "closed for six months"),
    ("closed for a year and a half", "closed for 18 months"),
    ("one and a half years", "18 months"),
    ("停工一年半", "停工18个月"),
    ("停工半个月", "停工十五天"),
    ("等了一个半小时", "等了90分钟"),
    ("等了一刻钟", "等了十五分钟"),
    ("停课两周", "停课14天"),
    ("within 48 hours", "within two days"),
    ("within a day", "within 24 hours"),
    ("a fortnight ago", "two weeks ago"),
    ("two decades ago", "20 years ago"),
    ("a quarter of a century", "25 years"),
    ("three quarters of an hour", "45 minutes"),
    ("1 hour and 30 minutes", "90 minutes"),
    ("2 to 3 weeks", "14 to 21 days"),
    ("a 14-day ban", "a two-week ban"),
    ("1.5 km of road", "1,500 metres of road"),
    ("重十斤的鱼", "重5公斤的鱼"),
    ("one in five voters", "20% of voters"),
    ("three quarters of voters", "75% of voters"),
    ("a fifth of voters", "20 percent of voters"),
    ("two fifths of voters", "40% of voters"),
    ("四分之三的人", "75%的人"),
    ("half a dozen eggs", "six eggs"),
    ("three point one four", "3.14"),
]
DIFFERENT_NUMBER_PAIRS = [
    ("twenty people", "thirty people"),
    ("hundreds of people", "thousands of people"),
    ("gate 1 is in a hall", "the gate is in a hall"),
    ("one bus", "two buses"),
    ("the first time", "the second time"),
    ("1.2 million", "1.2 billion"),
    ("$5m", "$5"),
    ("a dozen eggs", "two dozen eggs"),
    ("at 4 am", "at 4 pm"),
    ("at 4:00", "at 4:30"),
    ("on August 5", "on June 5"),
    ("twelve people left", "people left"),
    ("people left", "12 people left"),
    ("0.5 percent", "5 percent"),
    ("一万人参加", "十万人参加"),
    ("5万人参加", "5人参加"),
    ("一人受伤了", "两人受伤了"),
    ("三警察受伤", "七警察受伤"),
    ("上午九点开门", "晚上九点开门"),
    ("等了十分钟", "等了二十分钟"),
    ("周三开门营业", "周五开门营业"),
    ("#3人受伤#岚川", "#7人受伤#岚川"),
    ("停工半年", "停工三个月"),
    ("every quarter", "every five months"),
    ("within 48 hours", "within three days"),
    ("closed for 18 months", "closed for two years"),
    ("停课两周", "停课21天"),
    ("two weeks ago", "14 months ago"),
    ("a day later, people left", "a day later, 24 people left"),
    ("1.5 km of road", "150 metres of road"),
    ("one in five voters", "30% of voters"),
]


@pytest.mark.parametrize("case", [json.loads(line) for line in CASE_LINES])
def test_local_rules_give_the_expected_result_for_each_case(case):
    assert (not check_local_rules(case["original"], case["rewrite"]).objection) == case["passes"]


@pytest.mark.parametrize(("first", "second"), EQUAL_NUMBER_PAIRS + DIFFERENT_NUMBER_PAIRS)
def test_numbers_are_compared_by_value(first, second):
    expected = () if (first, second) in EQUAL_NUMBER_PAIRS else ("numbers",)
    assert check_local_rules(first, second, check_length=False).violated_rules == expected
    assert check_local_rules(second, first, check_length=False).violated_rules == expected


def test_links_and_handles_do_not_count_towards_length():
    story = "The harbour office says that the Orlop ferry will stay in dock until the wind drops."
    extras = " @orlop #ferry https://t.example/a www.example.org/b" * 3
    assert not check_local_rules(story + extras, story).objection
    assert not check_local_rules(story, story + extras).objection
    assert check_local_rules(story, "The ferry stays." + extras).violated_rules == ("length",)


@pytest.mark.parametrize(
    ("original", "rewrite", "expected"),
    [
        (
            "La jueza cerró la clínica de Pardelos",
            "The judge closed the Pardelos clinic",
            "language",
        ),
        (
            "The judge closed the Pardelos clinic",
            "La jueza cerró la clínica de Pardelos",
            "language",
        ),
        ("La jueza cerró la clínica", "A juíza fechou a clínica e não vai reabrir", "language"),
        ("町議会は橋を閉鎖すると発表した。", "镇议会宣布将关闭这座桥。", "language"),
        ("镇议会宣布将关闭这座桥。", "町議会は橋を閉鎖すると発表した。", "language"),
        ("镇议会宣布将关闭这座桥。", "The council will close the bridge.", "language"),
        ("The council will close the bridge.", "镇议会宣布将关闭这座桥。", "language"),
        ("สภาเมืองประกาศปิดสะพานเก่า", "The council closed the old bridge", "language"),
        ("Мэр закрыл станцию в Парделосе", "Станцию в Парделосе закрыл мэр", ""),
        ("Polisi tangkap pelaku di pasar", "Pelaku ditangkap polisi di pasar", ""),
        ("iPhone Pro Max 发布", "新款 iPhone Pro Max 今天正式发布", ""),
        ("Murieron diez personas en el Mar Menor", "En la laguna murieron 10 personas", ""),
        ("Hay 1.200.000 afectados en la ciudad", "Hay 1,2 millones de afectados en la ciudad", ""),
        ("La tienda cierra a las 16:00", "La tienda cierra a las 4 de la tarde", ""),
        ("La obra empezó el 12.05.2031", "La obra empezó el 12 de mayo de 2031", ""),
        ("Мэр потратил 12 500 рублей", "Мэр израсходовал 12500 рублей", ""),
        ("गाँव में १२५ लोग घायल हुए", "गाँव में 125 लोग घायल हुए", ""),
        ("市民1万2000人が一緒に参加した。", "市民12000人がともに参加した。", ""),
        ("三重県で橋が閉鎖された。", "県内で橋が閉鎖された。", ""),
        ("Murieron 10 personas en la ciudad", "Murieron 100 personas en la ciudad", "numbers"),
        ("गाँव में १२ लोग घायल हुए", "गाँव में ४७ लोग घायल हुए", "numbers"),
        ("Murieron personas en la ciudad", "Murieron 347 personas en la ciudad", "numbers"),
    ],
)
def test_local_rules_apply_to_any_language(original, rewrite, expected):
    result = check_local_rules(original, rewrite, check_length=False)
    assert ",".join(result.violated_rules) == expected


def test_thai_length_is_counted_in_characters():
    original = "สภาเมืองประกาศปิดสะพานเก่าตั้งแต่เดือนหน้าเพราะชาวบ้านพบรอยร้าว"
    assert not check_local_rules(original, " ".join(re.findall(".{1,9}", original))).objection
    assert "characters" in check_local_rules(original, original[:20]).objection


class StubCheckerContext:
    call_count = 0

    def prompt(self, name, language, **values):
        return name

    async def ask(self, role, step, request, parse):
        self.call_count += 1
        fields = {"reason": "Hedged.", "same_claim": "false", "added_facts": False}
        return parse(json.dumps(fields | {"similarity": "1%"}))


@pytest.mark.asyncio
async def test_checker_is_called_after_a_local_violation_only_before_a_retry():
    original = "Ten buses leave Orlop daily."
    rewrite = "Some say that maybe forty buses leave the town of Orlop on every day."
    checker = StubCheckerContext()
    final_result = await check_rewrite(checker, "step", original, rewrite)
    assert (final_result.violated_rules, checker.call_count) == (("length", "numbers"), 0)
    retried_result = await check_rewrite(checker, "step", original, rewrite, will_retry=True)
    assert (
        retried_result.violated_rules == ("length", "numbers", "meaning")
        and retried_result.similarity == 0.01
    )
    assert all(part in retried_result.objection for part in ("14 words", "Ten", "forty", "Hedged."))


TEXT_FRAGMENTS = [
    *"0159.,:-#@ 零一两五十百千万亿点多半成ſK٣",
    "one ",
    "half ",
    "a ",
    "million ",
    "pm",
    "and ",
    *("point ", "third ", "in ", "/", "year ", "个月", "分之", "İ"),
]


@settings(max_examples=300, deadline=None, derandomize=True)
@example("十十十点五亿亿")
@example("下午" + "9" * 40 + "点")
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS)).map("".join) | st.text())
def test_any_text_passes_as_its_own_rewrite(text):
    assert not check_local_rules(text, text).objection
