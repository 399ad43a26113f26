"""Chinese homophones, which are substituted both by pinyin input errors and to evade filters."""

import functools

# The 3,755 common characters of GB 2312 are in the order of their pinyin, and those that share a
# phonetic component are adjacent. Each of these characters starts a new reading.
_GROUP_START_CHARACTERS = frozenset(
    "啊埃鞍肮凹芭白斑邦苞剥薄杯奔崩逼辟壁鞭标鳖彬兵玻泊驳捕卜哺擦猜餐苍操厕层插拆搀掺蝉昌长偿超车"
    "郴撑吃匙池充抽初揣川疮吹春戳疵聪凑粗蹿摧村磋搭呆耽当刀德蹬堤颠碉跌丁丢东兜督端堆墩掇蛾恩而发"
    "藩坊菲芬丰佛否夫脯腑噶该干冈篙哥蛤阁给根耕工钩辜刮乖棺光瑰辊锅哈骸酣夯壕呵貉阂嘿痕哼轰喉呼花"
    "槐欢还缓荒灰荤豁击嘉歼槛鉴僵蕉嚼搅揭桔杰藉芥巾荆炯揪鞠捐撅均喀咯开刊康考坷肯坑空抠枯夸块宽匡"
    "亏傀馈坤括垃莱蓝琅捞勒乐雷肋类棱厘俩联粮撩潦了撂列琳玲溜龙楼芦驴峦掠抡萝妈埋瞒芒猫么玫门萌眯"
    "棉苗蔑民明谬摸谋拇拿氖南囊挠呢馁嫩能妮蔫娘鸟捏您柠牛脓奴女暖虐挪哦欧啪拍攀乓抛呸喷砰坯篇飘撇"
    "拼乒坡剖扑期掐牵枪橇切茄且钦青琼秋趋圈缺炔瘸裙然瓤饶惹壬扔日戎揉茹软蕊闰若撒腮三桑搔瑟森僧莎"
    "筛珊墒梢奢砷声师什食收蔬刷摔栓霜谁吮说斯伺似饲松搜苏酸虽孙蓑塌胎坍汤掏特藤梯天挑贴厅通偷凸湍"
    "推吞拖挖歪豌汪威瘟嗡挝巫昔瞎厦夏掀相萧削哮楔薪星兄休墟畜恤轩靴勋压焉殃邀椰一茵英哟拥幽迂吁遇"
    "鸳曰钥岳耘匝栽咱赃遭责贼怎增曾赠扎轧铡咋乍摘瞻辗崭樟招遮珍蒸帧症芝中舟珠抓爪拽专桩椎锥谆捉琢"
    "茁着灼兹仔籽鬃邹租钻嘴尊昨柞做"
)


@functools.cache
def get_homophone_groups() -> list[str]:
    """Return the common characters, as one string for each reading, ignoring tone."""
    codes = (bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF))
    groups: list[str] = []
    for character in b"".join(codes)[: 2 * 3755].decode("gb2312"):
        if character in _GROUP_START_CHARACTERS:
            groups.append("")
        groups[-1] += character
    return groups
